"""Finding the subjects of FreeSurfer and FastSurfer, and which visits went into each."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bidsapp.errors import Excluded, MissingInputError, UsageError, listed
from bidsapp.io.datasets import require_folder
from bidsapp.io.files import is_broken_link, unreadable
from bidsapp.readers.linked import reused_folders, subjects_dirs_of
from bidsapp.readers.map_labels import person_and_visit
from bidsapp.readers.reader import Reader
from bidsapp.readers.sources import Source

_ASEG_FILES = ("aseg.stats", "aseg+DKT.VINN.stats", "aseg+DKT.stats")  # the last two without FastSurfer's surfaces
_CORTEX_FILES = ("aparc.stats", "aparc.DKTatlas.mapped.stats", "aparc.DKTatlas.stats")
_USUAL_FOLDERS = ("[fF]ree[sS]urfer*", "[fF]ast[sS]urfer*")
_TEMPLATES = ("fsaverage", "lh.EC_average", "rh.EC_average", "cvs_avg35", "V1_average")
# From fMRIPrep 25.2, a subject made from several sessions is ses-a-b, or ses-multi-<hash> if that would be long.
_MERGED = re.compile(r"_ses-(\w+(?:-\w+)+)$")


class FreeSurferReader(Reader):
    """That of an input with nothing else. Subjects can lie beside any input, so `SubjectsDir` finds them."""

    title = "FreeSurfer"
    has_fmri = False


@dataclass(frozen=True)
class FreeSurferSubject:
    """One finished subject's statistics files."""

    session: str
    visits: tuple[str, ...]  # the sessions whose T1w images went into it
    aseg: Path
    cortex: tuple[Path, ...]  # left and right; none without surfaces


class SubjectsDir:
    """A folder of subjects, by participant label. Only their names are read until someone is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._folders: dict[str, list[Path]] = {}
        for folder in _candidates(path):
            person, _ = person_and_visit(folder.name)
            self._folders.setdefault(re.sub("[^A-Za-z0-9+]", "", person), []).append(folder)

    def labels(self) -> set[str]:
        """Who has a subject, finished or not."""
        return {label for label, folders in self._folders.items() if any(map(_is_subject, folders))}

    def subjects_of(self, label: str, merged_from: Sequence[str]) -> dict[str, FreeSurferSubject | Excluded]:
        """By session, the subject or why it cannot be used. One that names no visit is `merged_from` those."""
        by_session: dict[str, list[Path]] = {}
        for folder in filter(_is_subject, self._folders.get(label, [])):
            session = "" if _MERGED.search(folder.name) else person_and_visit(folder.name)[1]
            by_session.setdefault(session, []).append(folder)
        if len(by_session) > 1:  # beside the visits' own subjects, it is their template or an earlier merged run
            by_session.pop("", None)
        subjects: dict[str, FreeSurferSubject | Excluded] = {}
        for session, folders in by_session.items():
            if len(folders) > 1:
                names = listed(folder.name for folder in folders)
                subjects[session] = Excluded(f"FreeSurfer has several subjects for one visit: {names}. Keep one.")
            else:
                subjects[session] = _subject(folders[0], session, merged_from)
        return subjects


def _candidates(subjects_dir: Path) -> Iterator[Path]:
    """A longitudinal subject knows the later visits through their template, so the cross-sectional one is taken."""
    try:
        names = sorted(path.name for path in subjects_dir.iterdir())
    except OSError as error:
        raise unreadable(subjects_dir, error) from error
    for name in names:
        if ".long." not in name and not name.startswith((".", *_TEMPLATES)):
            yield subjects_dir / name


def _is_subject(folder: Path) -> bool:
    # Unlike Path.is_dir, this is false for a folder that may not be read.
    return is_broken_link(folder) or any(os.path.isdir(folder / part) for part in ("stats", "surf"))  # noqa: PTH112


def _aseg_of(folder: Path) -> Path | None:
    return next((path for name in _ASEG_FILES if os.path.lexists(path := folder / "stats" / name)), None)


def _subject(folder: Path, session: str, merged_from: Sequence[str]) -> FreeSurferSubject | Excluded:
    if is_broken_link(folder):
        raise unreadable(folder, "its target is missing")
    aseg = _aseg_of(folder)
    if aseg is None:
        return Excluded(f"FreeSurfer's subject {folder.name} has no stats/aseg.stats. Let recon-all finish.")
    subject = FreeSurferSubject(session, _visits(folder.name, session, merged_from), aseg, cortex=())
    for name in _CORTEX_FILES:
        cortex = tuple(folder / "stats" / f"{side}.{name}" for side in ("lh", "rh"))
        if all(map(os.path.lexists, cortex)):
            return replace(subject, cortex=cortex)
    return subject


def _visits(name: str, session: str, merged_from: Sequence[str]) -> tuple[str, ...]:
    if session:
        return (session,)
    merged = _MERGED.search(name)
    if merged and not merged[1].startswith("multi-"):
        return tuple(merged[1].split("-"))
    return tuple(merged_from)


def _has_subjects(folder: Path) -> bool:
    return os.access(folder, os.R_OK) and folder.is_dir() and any(map(_aseg_of, _candidates(folder)))


def named_subjects_dir(path: Path) -> SubjectsDir:
    """That of --freesurfer-dir."""
    require_folder(path, "--freesurfer-dir")
    if _aseg_of(path):
        raise UsageError(f"--freesurfer-dir {path} is one subject. Give the folder that holds it.")
    if not _has_subjects(path):
        raise MissingInputError(
            f"--freesurfer-dir {path} holds no subject with stats/aseg.stats. Give the SUBJECTS_DIR of finished runs."
        )
    return SubjectsDir(path)


def find_subjects_dir(folder: Path, source: Source | None) -> SubjectsDir | None:
    """fMRIPrep's own; else `folder` itself, or the first that is named for FreeSurfer or FastSurfer below it."""
    candidates = []
    if source and source.reader.runs_freesurfer(source):
        for root in [source.root, *reused_folders(source)]:
            candidates += subjects_dirs_of(root)
    candidates.append(folder)
    for pattern in _USUAL_FOLDERS:
        for parent in (folder / "derivatives", folder):
            candidates += sorted(parent.glob(pattern))
    return next((SubjectsDir(candidate) for candidate in candidates if _has_subjects(candidate)), None)
