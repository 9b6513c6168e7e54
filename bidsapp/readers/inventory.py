"""What a folder holds, in words, for when none of it can be used."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from bidsapp.errors import listed
from bidsapp.io.files import is_broken_link
from bidsapp.readers.runs import FMRIPREP_REMEDY

_MOST_PATHS = 5000
_DEEPEST = 6
# What a name gives away, and what to do about it. The first kind that is found gives the advice.
_KINDS = [
    (r"\.(zip|tar|tgz|tar\.gz|7z)$", "archives", "Unpack them (unzip, tar -x), and give that folder as BIDS_DIR."),
    (r"^\.record\.json$", "elmwave's own results", "BIDS_DIR comes first on the command line, then OUTPUT_DIR."),
    (r"^s?(mw|w|m0w)r?[cp]1.*\.nii", "grey-matter maps", "Name them with --gm-pattern."),
    (r"^aseg.*\.stats$", "FreeSurfer's statistics", "Name the folder that holds the subjects with --freesurfer-dir."),
    (r"timeseries\.tsv$", "time series", "They need names such as sub-X/func/sub-X_task-rest_atlas-A_timeseries.tsv."),
    (r"series\.nii$|\.gii$", "CIFTI or surface files", f"Those are not read. {FMRIPREP_REMEDY}"),
    (r"desc-preproc|desc-confounds", "preprocessed files", "Name their folder with --fmriprep-dir."),
    (r"_(bold|T1w)\.nii", "raw images", f"{FMRIPREP_REMEDY} If its output is elsewhere, name it with --fmriprep-dir."),
    (r"\.(dcm|ima)$", "DICOM files", "Convert them to BIDS, and run fMRIPrep."),
]


def what_is_there(folder: Path) -> str:
    """Sentences that name what `folder` holds, and the remedy."""
    start = f"{folder} holds no fMRIPrep output, regional time series, usable grey-matter maps or FreeSurfer subjects."
    paths = list(islice(_paths(folder), _MOST_PATHS))
    if not paths:
        return f"{start} It is empty. Check the path, and in a container its mount."
    if links := [path for path in paths if is_broken_link(path) and not path.suffix]:
        return f"{start} {links[0]} is a link to a folder that is not there. Mount its target too."
    for pattern, kind, remedy in _KINDS:
        for path in paths:
            if re.search(pattern, path.name, re.IGNORECASE):
                return f"{start} It has {kind}, such as {path.relative_to(folder)}. {remedy}"
    top = listed(sorted(path.name for path in folder.iterdir()), 6)
    return f"{start} It has {top}. {FMRIPREP_REMEDY} If its output is elsewhere, name it with --fmriprep-dir."


def _paths(folder: Path) -> Iterator[Path]:
    """A few of each folder's people stand for all."""
    for parent, children, names in os.walk(folder):
        yield from (Path(parent, name) for name in sorted(names)[:200])
        yield from (Path(parent, name) for name in children[:1])
        people = sorted(name for name in children if name.startswith("sub-"))
        others = sorted(name for name in children if not name.startswith(("sub-", ".")))
        is_deep = len(Path(parent).relative_to(folder).parts) >= _DEEPEST
        children[:] = [] if is_deep else [*others[:20], *people[:3]]
