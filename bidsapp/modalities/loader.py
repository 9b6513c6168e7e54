"""What a modality's loader gets and gives. The participant level knows a modality only through this."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsapp.arrays import Array
from bidsapp.errors import ElmwaveError
from bidsapp.features.family import GreyMatter, PooledSeries, Segmentation
from bidsapp.io.records import ScanKey
from bidsapp.readers.anatomy import GreyMatterMap
from bidsapp.readers.freesurfer import FreeSurferSubject
from bidsapp.readers.runs import Run
from bidsapp.readers.sources import Source
from bidsapp.settings import ParticipantSettings

Figure = dict[str, Any]  # what the person's report shows of one run, map or connectome


@dataclass(frozen=True)
class ScanFiles:
    """One visit's runs, one grey-matter map, or one FreeSurfer subject."""

    key: ScanKey
    source: Source
    runs: tuple[Run, ...] = ()
    grey_matter: GreyMatterMap | None = None
    freesurfer: FreeSurferSubject | None = None
    excluded_runs: Mapping[str, str] = field(default_factory=dict)  # by name, each with the user's reason

    @property
    def inputs(self) -> list[Path]:
        """Every file that the result depends on."""
        paths = []
        for run in self.runs:
            paths += [run.file.path, *run.companions.values()]
        if self.grey_matter:
            paths += [self.grey_matter.path, *self.grey_matter.companions.values()]
        if self.freesurfer:
            paths += [self.freesurfer.aseg, *self.freesurfer.cortex]
        return paths


@dataclass(frozen=True)
class ScanExclusion:
    """Why runs or a map fail quality control. That is recorded, and is no error."""

    reason: str
    runs: tuple[str, ...] = ()  # their names; none for a map

    def __str__(self) -> str:
        return f"{', '.join(self.runs)}: {self.reason}" if self.runs else self.reason


@dataclass(frozen=True)
class Table:
    """A file to be stored, with the fields of its sidecar."""

    stem: str
    content: bytes
    sources: Sequence[Path]
    sidecar: dict[str, Any]
    extension: str = ".tsv"


@dataclass(frozen=True)
class CleanScan:
    """What the families compute from, and what is stored with every table that they make of it."""

    data: PooledSeries | GreyMatter | Segmentation
    stem: str  # starts those tables' names
    sources: Sequence[Path]
    settings: dict[str, Any]  # must be equal for two people to be pooled
    closing_settings: dict[str, Any] = field(default_factory=dict)  # likewise; stored after the family's own
    sidecar: dict[str, Any] = field(default_factory=dict)

    @property
    def regions(self) -> Sequence[str]:
        """Those of a table that names none of its own."""
        return () if isinstance(self.data, Segmentation) else self.data.regions


@dataclass(frozen=True)
class InAtlas:
    """What a visit gives in one atlas."""

    scan: CleanScan | None  # None if too many regions lack signal
    tables: Sequence[Table] = ()  # steps on the way, such as each run's series


@dataclass
class Loaded:
    """All that a loader makes of one `ScanFiles`."""

    atlases: list[InAtlas] = field(default_factory=list)
    exclusions: list[ScanExclusion] = field(default_factory=list)
    error: ElmwaveError | None = None  # for files that could not be read; other runs may still have given a scan
    measures: dict[str, float] = field(default_factory=dict)  # of quality and size, for the group level
    visits: list[str] = field(default_factory=list)  # the sessions that went into a map
    fingerprints: list[str] = field(default_factory=list)


class Loader:
    """Subclass this, and name it in a `registry.Modality`."""

    def __init__(self, settings: ParticipantSettings) -> None:
        """Keeps only the settings that its modality needs."""

    def request(self, files: ScanFiles) -> dict[str, Any]:
        """What `load` depends on besides the files. Stored results are made again when it changes."""
        raise NotImplementedError

    def load(self, files: ScanFiles, figures: list[Figure]) -> Loaded:
        """Adds to `figures` as it goes, so that the report can show a scan that then fails."""
        raise NotImplementedError


def fingerprint(values: Array, digits: int = 3) -> str:
    """A digest of a vector. It is rounded, so that the same scan gives the same digest on another machine."""
    text = " ".join(f"{value:.{digits}g}" for value in values)
    return hashlib.sha256(text.encode()).hexdigest()
