"""Faults planted in IXI's real maps, and how long qc.html takes to open.

python -m benchmarks.quality MAPS SCRATCH
"""

import argparse
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import run

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

from bidsapp.arrays import Array
from bidsapp.io.records import THUMBNAIL
from bidsapp.reports.quality import quality_page

_N_PEOPLE = 1_000


def _without_a_temporal_lobe(grey: Array, affine: Array) -> Array:
    x, y, z = np.tensordot(affine[:3, :3], np.indices(grey.shape), 1) + affine[:3, 3, None, None, None]
    return np.where((x < -20) & (y > -45) & (y < 25) & (z < -5), 0, grey)


FAULTS: dict[str, Callable[[Array, Array], Array]] = {
    "lobe": _without_a_temporal_lobe,
    "shifted": lambda grey, affine: ndimage.shift(grey, (0, 9 / abs(affine[1, 1]), 0), order=1),
    "atrophy": lambda grey, _: 0.75 * grey,
    "whole": lambda grey, _: grey,
}


def plant(fault: str, source: Path, target: Path) -> None:
    """Save the map with one of `FAULTS`."""
    image = nib.Nifti1Image.from_filename(source)
    grey = FAULTS[fault](image.get_fdata(), image.affine).astype(np.float32)
    nib.save(nib.Nifti1Image(grey, image.affine), target)


def _statuses(fault: str, maps: Path, scratch: Path) -> pd.DataFrame:
    bids, out = scratch / fault / "bids", scratch / fault / "out"
    bids.mkdir(parents=True, exist_ok=True)
    for path in maps.rglob("*c1*.nii.gz"):
        plant(fault, path, bids / path.name)
    for level in (["participant", "--moments", "pct"], ["group", "--qc-only"]):
        run([sys.executable, "run.py", bids, out, *level], check=True, capture_output=True)
    return pd.read_csv(out / "group/main/qc.tsv", sep="\t")


def _seconds_to_open(scans: pd.DataFrame, out: Path) -> float:
    """For a simulated cohort with two scans a person, whose rows and pictures repeat those of `scans`."""
    from playwright.sync_api import sync_playwright

    pictures = [(out / label / "anat" / THUMBNAIL).read_bytes() for label in scans.participant_id]
    rows = np.arange(2 * _N_PEOPLE)
    cohort = scans.iloc[rows % len(scans)].assign(participant_id=[f"sub-{row // 2}" for row in rows], has_page=True)
    # Bytes after a JPEG's end are ignored, and keep the browser from reusing a picture.
    cohort["thumbnail"] = [pictures[row % len(scans)] + str(row).encode() for row in rows]
    page = out / "large.html"
    page.write_bytes(quality_page(cohort, None, is_simulated=True))
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        tab.goto(page.absolute().as_uri())
        tab.screenshot()
        return time.perf_counter() - start


def main() -> None:
    """Print each fault's statuses, and the time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path)
    parser.add_argument("scratch", type=Path)
    folders = parser.parse_args()
    for fault in FAULTS:
        scans = _statuses(fault, folders.maps, folders.scratch)
        print(fault, scans.status.value_counts().to_dict(), flush=True)
    seconds = _seconds_to_open(scans, folders.scratch / fault / "out")
    print(f"qc.html of {_N_PEOPLE:,} people opens in {seconds:.1f} s")


if __name__ == "__main__":
    main()
