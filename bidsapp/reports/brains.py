"""Regional findings, drawn on the brain."""

from functools import cache
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.atlases.templates import COMMON_GRID, brain_template
from bidsapp.reports.drawing import TWO_COLUMNS, picture

_AXIAL_MILLIMETRES = (-28, -16, -4, 10, 24, 38, 52)
_CORONAL_MILLIMETRES = (-62, -46, -32, -20, -8, 14, 40)  # three pass through the hippocampus
_EDGES_SHOWN = 40


@cache
def _background() -> Array:
    return COMMON_GRID.resample(*brain_template(), order=0)


def _strip(volume: Array, axis: int, millimetres: tuple[int, ...]) -> Array:
    """Slices across an axis of a volume on the common grid, side by side, with the front or the crown at the top."""
    levels = [round((place - COMMON_GRID.affine[axis, 3]) / COMMON_GRID.zooms[axis]) for place in millimetres]
    return np.hstack([volume.take(level, axis)[:, ::-1].T for level in levels])


def region_slices(volume: Array, by_region: Array, label: str) -> bytes:
    """An SVG of the fifth of the regions with the largest values, of either sign, in axial and coronal slices.

    `by_region` is (regions,), and `volume` has the same values painted on the common grid.
    """
    low, high = np.quantile(np.abs(by_region), [0.8, 1]).astype(np.float32)
    views = [("z", 2, _AXIAL_MILLIMETRES), ("y", 1, _CORONAL_MILLIMETRES)]

    def draw(figure: Any) -> None:
        rows = figure.subplots(2, height_ratios=volume.shape[1:])
        for axes, (name, axis, millimetres) in zip(rows, views):
            values = _strip(volume, axis, millimetres)
            axes.imshow(np.ma.masked_equal(_strip(_background(), axis, millimetres), 0), cmap="gray")
            overlay = axes.imshow(np.ma.masked_where(abs(values) <= low, values), cmap="RdBu_r", vmin=-high, vmax=high)
            centres = (np.arange(len(millimetres)) + 0.5) * volume.shape[0]
            axes.set_xticks(centres, [f"{name} = {place}" for place in millimetres])
            axes.tick_params(length=0, labelleft=False)
            axes.set_frame_on(False)
        figure.colorbar(overlay, ax=rows, label=label, shrink=0.8, pad=0.01)

    return picture(TWO_COLUMNS, 2.5, draw)


def strongest_edges(pattern: Array) -> Array:
    """Regions × regions, with zero for all but the edges that are drawn."""
    ascending = np.sort(np.abs(pattern), axis=None)
    n_entries = min(2 * _EDGES_SHOWN, len(ascending))  # the matrix has each edge twice
    return np.where(np.abs(pattern) >= ascending[-n_entries], pattern, 0)


def connectome_picture(strongest: Array, centres: Array) -> bytes:
    """An SVG of the edges of regions × regions that are not zero. `centres` is regions × 3, in millimetres."""
    from nilearn import plotting

    nodes = strongest.any(axis=0) if strongest.any() else np.ones(len(strongest), bool)

    def draw(figure: Any) -> None:
        plotting.plot_connectome(
            strongest[np.ix_(nodes, nodes)],
            centres[nodes],
            node_color="#1d2733",
            node_size=10,
            edge_cmap="RdBu_r",
            edge_kwargs={"linewidth": 1.4},
            figure=figure,
            axes=figure.add_axes((0, 0, 0.97, 1)),
        )

    return picture(TWO_COLUMNS, 2.4, draw, margins=False)
