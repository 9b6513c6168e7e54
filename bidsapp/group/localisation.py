"""Regional findings as a table, NIfTI maps and pictures."""

import math
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.atlases.atlas import Atlas
from bidsapp.atlases.builtin import aal_on_coarse_grid
from bidsapp.atlases.library import kept_atlas
from bidsapp.atlases.plain_names import plain_name
from bidsapp.atlases.templates import ATLAS_SPACE, COARSE_GRID, COMMON_GRID
from bidsapp.errors import ElmwaveError
from bidsapp.evaluation.metrics import ratio
from bidsapp.evaluation.patterns import region_activations, region_directions
from bidsapp.evaluation.scoring import Scored
from bidsapp.features.family import Layout
from bidsapp.io.images import nifti_bytes
from bidsapp.io.results import file_safe, stacked
from bidsapp.reports import brains
from bidsapp.reports.drawing import Plot


def region_table(scored: list[Scored], patterns: list[Array]) -> pd.DataFrame:
    """regions.tsv. `patterns` are those of the first pipeline, the primary, fitted on everyone."""
    tables = []
    for own in scored:
        folds = [fold.regions for fold in own.folds.values() if fold.regions is not None]
        if not folds:
            continue
        blocks = [own.study.cohort.blocks[name] for name in own.pipeline.blocks]
        is_primary = own is scored[0]
        activations = region_activations(blocks, patterns) if is_primary else {}
        directions = region_directions(blocks, patterns) if is_primary else {}
        for atlas, block in {block.atlas: block for block in blocks if block.atlas}.items():
            columns = {
                "atlas": atlas,
                "region": block.regions,
                "activation": activations.get(atlas, math.nan),
                "direction": directions.get(atlas, math.nan),
                "frequency": np.mean([fold[atlas] for fold in folds], axis=0),
                "name": [plain_name(region, atlas) for region in block.regions],
            }
            tables.append(pd.DataFrame(own.pipeline.identity | columns))
    return stacked(tables)


def maps_and_figures(
    regions: pd.DataFrame, primary: Scored, patterns: list[Array], output_dir: Path
) -> tuple[dict[str, bytes], dict[str, Plot]]:
    """NIfTI maps of the table and pictures of the primary pipeline, by name, for the atlases whose image is known."""
    maps, figures = _voxel_maps(primary, patterns), {}
    if regions.empty:
        return maps, {}
    first_block = primary.study.cohort.blocks[primary.pipeline.blocks[0]]
    for names, table in regions.groupby(["features", "selector", "classifier", "atlas"], sort=False):
        atlas_name = names[-1]
        atlas = _geometry(atlas_name, tuple(table.region), output_dir)
        if atlas is None:
            continue
        prefix = "_".join(map(file_safe, names))
        frequency = atlas.paint(table.frequency.to_numpy(), COMMON_GRID, ATLAS_SPACE)
        maps[f"{prefix}_frequency"] = nifti_bytes(frequency, COMMON_GRID)
        if table.activation.isna().all():
            continue
        activation = atlas.paint(table.activation.to_numpy(), COMMON_GRID, ATLAS_SPACE)
        maps[f"{prefix}_activation"] = nifti_bytes(activation, COMMON_GRID)
        figures[f"activation_{file_safe(atlas_name)}"] = _region_plot(table, atlas)
        if first_block.family.layout is Layout.MATRIX and first_block.atlas == atlas_name:
            first_class_pattern = first_block.by_region(patterns[0][-1])
            figures["connectome"] = _connectome_plot(first_class_pattern, table.region.to_numpy(), atlas)
    return maps, figures


def _region_plot(regions: pd.DataFrame, atlas: Atlas) -> Plot:
    """Activations take the sign of their direction, where the features have one."""
    signed = np.copysign(regions.activation, regions.direction.fillna(1)).to_numpy()
    label = "Link to the score" if regions.direction.notna().any() else "Link to the score (no sign)"
    svg = brains.region_slices(paint_signed(atlas, signed), signed, label)
    return Plot(svg, regions[["region", "name"]].assign(link=signed))


def paint_signed(atlas: Atlas, by_region: Array) -> Array:
    """A volume on the common grid. Where regions overlap, the value that is largest in size wins."""
    above, below = (atlas.paint((sign * by_region).clip(0), COMMON_GRID, ATLAS_SPACE) for sign in (1, -1))
    return np.where(above >= below, above, -below)


def _connectome_plot(pattern: Array, regions: Array, atlas: Atlas) -> Plot:
    strongest = brains.strongest_edges(pattern)
    one, other = np.nonzero(np.triu(strongest))
    data = pd.DataFrame({"region": regions[one], "other_region": regions[other], "link": strongest[one, other]})
    return Plot(brains.connectome_picture(strongest, _centres(atlas)), data)


def _voxel_maps(primary: Scored, patterns: list[Array]) -> dict[str, bytes]:
    """Each voxel's correlation with the score of the first class."""
    maps = {}
    for name, pattern in zip(primary.pipeline.blocks, patterns):
        if primary.study.cohort.blocks[name].family.layout is Layout.VOXELS:
            volume = np.zeros(COARSE_GRID.shape, np.float32)
            volume[aal_on_coarse_grid() > 0] = pattern[-1]
            maps["voxels_pattern"] = nifti_bytes(volume, COARSE_GRID)
    return maps


def _geometry(name: str, regions: tuple[str, ...], output_dir: Path) -> Atlas | None:
    try:
        return kept_atlas(name, regions, output_dir)
    except ElmwaveError:  # the tables do not need the atlas's image, and the report says that it is missing
        return None


def _centres(atlas: Atlas) -> Array:
    weights = atlas.weights(COMMON_GRID, ATLAS_SPACE)
    points = COMMON_GRID.points().reshape(3, -1, order="F").T
    return np.nan_to_num(ratio(weights @ points, weights.sum(axis=1)[:, None]))
