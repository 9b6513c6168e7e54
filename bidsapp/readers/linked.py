"""What fMRIPrep leaves outside a person's folder: reused anatomy, and FreeSurfer's subjects."""

import glob
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from bidsapp.io.datasets import DESCRIPTION
from bidsapp.io.files import read_json, unreadable
from bidsapp.readers.sources import Source

_NOT_DERIVATIVES = ("raw", "templateflow")


def reused_folders(source: Source) -> list[Path]:
    """The folders that were given to fMRIPrep's --derivatives. One that cannot be found keeps its recorded path."""
    root = source.root
    description = read_json(root / DESCRIPTION) if source.tool else {}
    links = description.get("DatasetLinks")
    if not isinstance(links, dict):
        return []
    folders = []
    for name, link in links.items():
        location = str(link)
        if location.startswith("file://"):
            location = unquote(location.removeprefix("file://"))
        if name in _NOT_DERIVATIVES or "://" in location:
            continue
        # The recorded path is often a container's, so a folder of that name is looked for nearby too.
        recorded = root / location
        candidates = [recorded, root / "sourcedata" / recorded.name, root.absolute().parent / recorded.name]
        found = [folder for folder in candidates if os.access(folder, os.X_OK) and not folder.samefile(root)]
        folders.append(found[0] if found else recorded)
    return folders


def subjects_dirs_of(root: Path) -> list[Path]:
    """Where fMRIPrep leaves FreeSurfer's subjects: inside its folder or, before version 21, beside it."""
    return [root / "sourcedata" / "freesurfer", root.absolute().parent / "freesurfer"]


def find_aseg_stats(subjects_dirs: Iterable[Path], subject: str, visits: Sequence[str]) -> Path | None:
    """FreeSurfer's statistics for the anatomy of these visits."""
    for subjects_dir in subjects_dirs:
        _refuse_dangling(subjects_dir)
        for folder in _subject_folders(subjects_dir, subject, visits):
            _refuse_dangling(folder)
            stats = folder / "stats" / "aseg.stats"
            if os.path.lexists(stats):
                return stats
    return None


def _subject_folders(subjects_dir: Path, subject: str, visits: Sequence[str]) -> Iterable[Path]:
    """The likeliest first, so that the folder of all subjects seldom has to be listed."""
    if len(visits) == 1:
        yield subjects_dir / f"sub-{subject}_ses-{visits[0]}"
    yield subjects_dir / f"sub-{subject}"
    # From 25.2, a subject made from several sessions is ses-a-b, or ses-multi-<hash> if that would be long.
    merged = subjects_dir.glob(f"sub-{glob.escape(subject)}_ses-*-*")
    yield from sorted(folder for folder in merged if ".long." not in folder.name)


def _refuse_dangling(folder: Path) -> None:
    if os.path.lexists(folder) and not folder.exists():
        raise unreadable(folder, "its target is missing")
