"""Blocks as tables of people × named features, for Python and R."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, product

import numpy as np
import pandas as pd

from bidsapp.atlases.builtin import aal_on_coarse_grid
from bidsapp.atlases.templates import COARSE_GRID
from bidsapp.evaluation.cohort import Cohort, FeatureBlock
from bidsapp.features.family import Layout
from bidsapp.io.results import file_safe
from bidsapp.io.tsv import matrix_bytes, table_bytes

EXPORT_FOLDER = "features"


def feature_names(block: FeatureBlock) -> list[str]:
    """An edge is A__B, a region's column A__axial_n2_l1, and a voxel x-24_y-12_z-20 in MNI152NLin6Asym millimetres."""
    match block.family.layout:
        case Layout.MATRIX:
            return list(map("__".join, combinations(block.regions, 2)))
        case Layout.BY_REGION:
            return list(map("__".join, product(block.regions, block.columns)))
        case Layout.VOXELS:
            millimetres = COARSE_GRID.points()[:, aal_on_coarse_grid() > 0].round().astype(int)
            return [f"x{x}_y{y}_z{z}" for x, y, z in millimetres.T]
    return list(block.regions)


def block_frame(block: FeatureBlock, labels: Sequence[str]) -> pd.DataFrame:
    """Those of the people with these `labels` who have the block, by `participant_id`."""
    people = pd.Index([f"sub-{label}" for label in labels], name="participant_id")
    values = np.asarray(block.values[block.present]).reshape(-1, block.width)
    return pd.DataFrame(values, people[block.present], feature_names(block))


def exported_files(cohort: Cohort) -> dict[str, Callable[[], bytes]]:
    """By file name, what makes each block's table. They are large, so each is made only when it is written."""
    files: dict[str, Callable[[], bytes]] = {}
    for block in cohort.blocks.values():
        name = f"{EXPORT_FOLDER}/{block.family.name}_{file_safe(block.variant)}"
        while f"{name}.tsv" in files:
            name += "_"
        files[f"{name}.tsv"] = partial(_table, block, cohort.people.tolist())
    return files


def _table(block: FeatureBlock, labels: Sequence[str]) -> bytes:
    frame = block_frame(block, labels)
    header, *rows = matrix_bytes(frame.columns, frame.to_numpy()).splitlines()
    identifiers = table_bytes([frame.index.name], zip(frame.index)).splitlines()
    return b"".join(first + b"\t" + rest + b"\n" for first, rest in zip(identifiers, [header, *rows]))
