"""A grey-matter map, and finding those that fMRIPrep and sMRIPrep write."""

import re
from dataclasses import dataclass
from pathlib import Path

from bidsapp.errors import Excluded, MissingInputError, listed
from bidsapp.io.datasets import study_folders
from bidsapp.io.files import read_json
from bidsapp.io.names import BidsFile, Filters, files_of, labels_in
from bidsapp.readers.linked import find_aseg_stats, reused_folders, subjects_dirs_of
from bidsapp.readers.map_labels import LABEL
from bidsapp.readers.runs import TOO_OLD, in_best_space, preferred_resolution
from bidsapp.readers.sources import Source
from bidsapp.settings import ScanChoice


@dataclass(frozen=True)
class GreyMatterMap:
    """One map in template space, and what is known of it from file names."""

    path: Path
    session: str
    space: str
    tool: str
    modulation: str  # as stored: "none", "full", or "nonlinear", which already removes head size
    visits: tuple[str, ...]  # the sessions whose T1w images went into it
    companions: dict[str, Path]  # by role, the other files that the result depends on


def find_fmriprep_maps(source: Source, subject: str, choice: ScanChoice, filters: Filters) -> list[GreyMatterMap]:
    """One map for each anatomical reference. Raises `Excluded` if there is anatomy but no map fits."""
    files = files_of(source.root, subject, "anat")
    if not files:
        return []
    maps = [file for file in files if file.is_nifti and (file.suffix, file.get("label")) == ("probseg", "GM")]
    if not maps and any("_probtissue" in file.path.name for file in files):
        raise Excluded(TOO_OLD)
    maps = in_best_space(maps, choice.space, "grey-matter map")
    # A map merged from several images has lost the entities that told them apart.
    present = {entity for file in maps for entity in file.entities}
    lost = tuple(entity for entity in ("ses", "run") if entity not in present)
    maps = filters.select("t1w", maps, ignoring=lost)
    if not maps:
        raise Excluded("No grey-matter map passes the 't1w' entry of --bids-filter-file. Check its entities.")
    by_session: dict[str, BidsFile] = {}
    for file in sorted(maps, key=preferred_resolution):
        by_session.setdefault(file.get("ses"), file)
    wanted = [file for session, file in by_session.items() if choice.includes(session)]
    # Anatomy often sits in another session than the one asked for.
    chosen = wanted or by_session.values()
    return [_fmriprep_map(file, files, source, choice.gm_kind) for file in chosen]


def _fmriprep_map(grey: BidsFile, files: list[BidsFile], source: Source, gm_kind: str | None) -> GreyMatterMap:
    subject = grey.get("sub")
    # With --derivatives, fMRIPrep leaves the transforms in the folder that it reused.
    reused = [] if _transform(grey, files) else reused_folders(source)
    files = files + [file for folder in reused for file in files_of(folder, subject, "anat")]
    visits = _visits(grey, files, source)
    companions = {}
    if gm_kind != "unmodulated":
        if transform := _transform(grey, files):
            companions["transform"] = transform
        elif unreachable := [folder for folder in reused if not folder.is_dir()]:
            raise MissingInputError(
                f"The transform of {grey.path} is in a folder that fMRIPrep reused, and {listed(unreachable)} is not "
                f"there. Mount it, put it beside {source.root}, or correct DatasetLinks in dataset_description.json."
            )
        subjects_dirs = [folder for root in [source.root, *reused] for folder in subjects_dirs_of(root)]
        if stats := find_aseg_stats(subjects_dirs, subject, visits):
            companions["aseg.stats"] = stats
    return GreyMatterMap(grey.path, grey.get("ses"), grey.get("space"), "fMRIPrep", "none", visits, companions)


def _transform(grey: BidsFile, files: list[BidsFile]) -> Path | None:
    """The one from the map's own anatomical reference to its space."""
    space = grey.get("space")
    reference = grey.without("space", "cohort", "res", "label", "desc")
    target = f"{space}+{grey.get('cohort')}".rstrip("+")
    found = None
    for file in files:
        is_forward = file.extension == ".h5" and file.get("from") == "T1w" and file.get("to") in (space, target)
        if is_forward and file.without("from", "to", "mode", "desc", "cohort") == reference:
            found = file.path
    return found


def _visits(grey: BidsFile, files: list[BidsFile], source: Source) -> tuple[str, ...]:
    """The sessions that went into a map: by its name, fMRIPrep's own traces, the raw images, or else all."""
    if grey.get("ses"):  # a reference that is merged from several sessions has no such entity
        return (grey.get("ses"),)
    sessions = {file.get("ses") for file in files if (file.get("from"), file.get("to")) == ("orig", "T1w")}
    for file in files:
        if (file.suffix, file.extension, file.get("ses"), file.get("space")) == ("T1w", ".json", "", ""):
            sidecar = read_json(file.path)
            source_names = str([sidecar.get("Sources"), sidecar.get("RawSources")])
            sessions.update(re.findall(f"[/_]ses-({LABEL})", source_names))
    subject = grey.get("sub")
    if not any(sessions):
        raw = files_of(study_folders(source.root)[-1], subject, "anat")
        sessions = {file.get("ses") for file in raw if file.suffix == "T1w"}
    if not any(sessions):
        sessions = set(labels_in(source.root / f"sub-{subject}", "ses"))
    return tuple(sorted(sessions - {""}))
