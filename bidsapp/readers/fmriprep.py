"""fMRIPrep's output: preprocessed BOLD images, each acquisition once and in one space, and grey-matter maps."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bidsapp.atlases.library import atlas_identity, load_atlas
from bidsapp.errors import Excluded, UsageError, listed
from bidsapp.io.names import BidsFile, Filters, files_of, natural_order, stem_of
from bidsapp.readers.anatomy import GreyMatterMap, find_fmriprep_maps
from bidsapp.readers.companions import acquisition_of, companion_of
from bidsapp.readers.confounds import BoldImage
from bidsapp.readers.reader import Reader
from bidsapp.readers.runs import (
    TOO_OLD,
    Run,
    filtered,
    functional_files,
    grouped,
    in_best_space,
    of_one_task,
    preferred_resolution,
)
from bidsapp.readers.sources import Source
from bidsapp.registry import SPACES
from bidsapp.settings import BoldSettings, ScanChoice

_FUNCTIONAL = re.compile(r"_desc-confounds_|_desc-preproc_bold\.nii|_bold_confounds|_boldref\.nii")


class FmriprepReader(Reader):
    """Version 1.2 and later. Older output is recognised, so that it can be refused by name."""

    title = "fMRIPrep"

    def recognises(self, root: Path, subject: str) -> bool:
        # HALFpipe writes files of the same names, with a `setting-` entity.
        files = [file for file in files_of(root, subject, "func") if not file.get("setting")]
        return any(_FUNCTIONAL.search(file.path.name) for file in files)

    def check_options(self, source: Source, choice: ScanChoice, settings: BoldSettings) -> None:
        check_atlases(choice)

    def find_runs(self, source: Source, subject: str, choice: ScanChoice, filters: Filters) -> list[Run]:
        files = functional_files(source, subject, choice)
        if not files:
            return []
        images = [file for file in files if file.is_nifti and (file.suffix, file.get("desc")) == ("bold", "preproc")]
        if not images and any("_bold_" in file.path.name for file in files):
            raise Excluded(TOO_OLD)
        images = [file for file in images if file.get("part") in ("", "mag")]
        images = filtered(images, filters, "bold")
        images = of_one_task(images, choice.task)
        images = in_best_space(images, choice.space, "preprocessed BOLD")
        images.sort(key=_preferred_copy)
        return [_with_companions(copies[0], files, source) for copies in grouped(images, _scan_name)]

    def find_maps(self, source: Source, subject: str, choice: ScanChoice, filters: Filters) -> list[GreyMatterMap]:
        return find_fmriprep_maps(source, subject, choice, filters)

    def runs_freesurfer(self, source: Source) -> bool:
        return True  # even if its description is missing

    def load_run(self, source: Source, run: Run) -> BoldImage:
        return BoldImage.read(run)

    def request(self, settings: BoldSettings) -> dict[str, Any]:
        return {
            "denoise": settings.denoise,
            "fd_threshold": settings.fd_threshold,
            "smoothing_fwhm": settings.smoothing_fwhm,
            "denoising": asdict(settings.denoising),
            "atlas": sorted(map(atlas_identity, settings.atlases)),
        }


def check_atlases(choice: ScanChoice) -> None:
    """Refuses atlases that cannot be read, are in another space, or share a name."""
    atlases = [load_atlas(atlas) for atlas in choice.atlases]
    for atlas in atlases:
        atlas.require_space(choice.space or SPACES[0])
    names = [atlas.name for atlas in atlases]
    if len(set(names)) < len(names):
        raise UsageError(f"--atlas gives two atlases one name: {listed(names)}. Rename one file.")


def _preferred_copy(image: BidsFile) -> tuple[object, ...]:
    # The optimal combination of echoes has no `echo-`, so it sorts first.
    return -len(image.get("run")), natural_order(image.get("echo")), preferred_resolution(image), image.get("rec")


def _scan_name(image: BidsFile) -> str:
    """One name for run-1 and run-01, which an older and a newer fMRIPrep make of the same scan."""
    return re.sub(r"_run-0+(?=\d)", "_run-", stem_of(acquisition_of(image)))


def _with_companions(image: BidsFile, files: list[BidsFile], source: Source) -> Run:
    grid = image.get("space"), image.get("res")
    on_grid = [file for file in files if file.is_nifti and (file.get("space"), file.get("res")) == grid]
    masks = [file for file in on_grid if (file.suffix, file.get("desc")) == ("mask", "brain")]
    tables = [file for file in files if (file.get("desc"), file.extension) == ("confounds", ".tsv")]
    paths = {}
    if mask := companion_of(image, masks, source):
        paths["brain mask"] = mask.path
    if confounds := companion_of(image, tables, source):
        paths["confounds"] = confounds.path
        paths["confounds sidecar"] = confounds.sidecar
    paths["sidecar"] = image.sidecar
    return Run(image, {role: path for role, path in paths.items() if os.path.lexists(path)})
