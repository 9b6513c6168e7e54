"""What an input format declares. The participant level knows a format only through this."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bidsapp.io.names import Filters
from bidsapp.registry import READERS
from bidsapp.settings import BoldSettings, ScanChoice

if TYPE_CHECKING:
    from bidsapp.readers.anatomy import GreyMatterMap
    from bidsapp.readers.confounds import BoldImage
    from bidsapp.readers.ready_made import ReadyMade
    from bidsapp.readers.runs import Run
    from bidsapp.readers.sources import Source


@dataclass(frozen=True)
class Reader:
    """Subclass this, or `SeriesReader` for regional time series, and add a line to `registry.READERS`."""

    title: ClassVar[str]  # of the format, or of the tool that writes it
    has_fmri: ClassVar[bool] = True

    def recognises(self, root: Path, subject: str) -> bool:
        """Whether this person's files under `root` are in this format, judged by their names."""
        raise NotImplementedError

    def check_options(self, source: "Source", choice: ScanChoice, settings: BoldSettings) -> None:
        """Raises `UsageError` for an option that cannot apply to this format."""

    def find_runs(self, source: "Source", subject: str, choice: ScanChoice, filters: Filters) -> "list[Run]":
        """The runs to use, in all sessions asked for. Raises `Excluded` if there are scans but none fits."""
        return []

    def find_maps(self, source: "Source", subject: str, choice: ScanChoice, filters: Filters) -> "list[GreyMatterMap]":
        """One map for each anatomical reference. Raises `Excluded` if there is anatomy but no map fits."""
        return []

    def runs_freesurfer(self, source: "Source") -> bool:
        """Whether FreeSurfer's subjects in or beside this input are its own."""
        return source.tool.lower() in ("fmriprep", "smriprep")

    def load_run(self, source: "Source", run: "Run") -> "BoldImage | ReadyMade":
        """An image that is still to be denoised, or regional time series that already are."""
        raise NotImplementedError

    def request(self, settings: BoldSettings) -> dict[str, Any]:
        """The options that shape this format's series. Stored results are made again when one of them changes."""
        return {}


def load_reader(name: str) -> Reader:
    """The registered reader of that name."""
    reader: Reader = pkgutil.resolve_name(READERS[name])()
    return reader


def all_readers() -> list[Reader]:
    """In order of preference."""
    return sorted(map(load_reader, READERS), key=lambda reader: not reader.has_fmri)
