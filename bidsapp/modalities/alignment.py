"""How well one image lies on the template. Images are compared at 4 mm, which is enough for gross faults."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from bidsapp.arrays import Array, Grid
from bidsapp.atlases.atlas import between
from bidsapp.atlases.builtin import aal_on_coarse_grid
from bidsapp.atlases.templates import ATLAS_SPACE, COARSE_GRID, brain_template, tissue_priors
from bidsapp.registry import VOXEL_STEP

_PADDED = (48, 56, 48)  # so that an image does not wrap round onto the template
_VOXEL_MM = float(COARSE_GRID.zooms[0])
_LAST_CEREBRAL = 90  # of AAL's regions; the cerebellum is often cut off, or left out by the segmentation
_GONE = 0.2  # of the grey matter that is usual there in this map. Atrophy, even in late dementia, leaves far more.


class MapFit(NamedTuple):
    """A grey-matter map against the template's. None of these depends on how much grey matter there is overall."""

    shift: float  # mm by which it would have to move to fit best
    likeness: float  # the correlation of their folds, as it lies
    missing: float  # mL of the template's cerebral grey matter where the map has next to none


def fit_of_map(grey: Array) -> MapFit:
    """`grey` is on the common grid."""
    coarse = _coarse(grey)
    template = _template_grey()
    folds = _edges(coarse)
    likeness = np.corrcoef(folds.ravel(), template.edges.ravel())[0, 1]
    relative = ndimage.gaussian_filter(coarse, 1.5) / template.smoothed
    is_gone = relative[template.cerebrum] < _GONE * np.median(relative[template.cerebrum])
    return MapFit(_shift(folds, template.spectrum), float(likeness), float(is_gone.sum()) * _VOXEL_MM**3 / 1000)


def shift_of_bold(volume: Array, mask: Array, grid: Grid, space: str) -> float:
    """The mm by which the outline of the brain in one volume would have to move to fit the template's best.

    The outline is the image's own, not the mask's, which can be right where the image is not.
    """
    volume = np.nan_to_num(volume)
    is_brain = volume > 0.4 * np.median(volume[mask])
    coarse = COARSE_GRID.moved(between(ATLAS_SPACE, space)).resample(is_brain.astype(np.float32), grid)
    return _shift(_edges(coarse), _template_outline())


def _coarse(values: Array) -> Array:
    coarse = values.astype(np.float32)
    for axis in range(3):
        smoothed = ndimage.gaussian_filter1d(coarse, VOXEL_STEP / 2, axis)
        coarse = smoothed.take(range(0, smoothed.shape[axis], VOXEL_STEP), axis)
    return coarse


def _edges(coarse: Array) -> Array:
    """What lies between about 7 and 28 mm in size. Any head fills the box; only one that fits has these."""
    return ndimage.gaussian_filter(coarse, 0.7) - ndimage.gaussian_filter(coarse, 3)


class _TemplateGrey(NamedTuple):
    edges: Array
    spectrum: Array
    smoothed: Array
    cerebrum: Array  # a mask of where grey matter is surely to be found


@cache
def _template_grey() -> _TemplateGrey:
    grey = _coarse(tissue_priors().grey)
    regions = aal_on_coarse_grid()
    cerebrum = (grey > 0.5) & (regions > 0) & (regions <= _LAST_CEREBRAL)
    edges = _edges(grey)
    return _TemplateGrey(
        edges, fft.rfftn(edges, _PADDED), np.maximum(ndimage.gaussian_filter(grey, 1.5), 0.01), cerebrum
    )


@cache
def _template_outline() -> Array:
    is_brain = COARSE_GRID.resample(*brain_template(), order=0) > 0
    return fft.rfftn(_edges(is_brain.astype(np.float32)), _PADDED)


def _shift(edges: Array, template_spectrum: Array) -> float:
    """Where the cross-correlation peaks, refined between voxels by a parabola along each axis."""
    correlation = fft.fftshift(fft.irfftn(fft.rfftn(edges, _PADDED) * template_spectrum.conj(), _PADDED))
    if not correlation.any():
        return 0.0
    peak = np.array(np.unravel_index(correlation.argmax(), _PADDED))
    offsets = (peak - np.array(_PADDED) // 2).astype(float)
    for axis, step in enumerate(np.eye(3, dtype=int)):
        before, at, after = (correlation[tuple((peak + side * step) % _PADDED)] for side in (-1, 0, 1))
        offsets[axis] += (before - after) / min(2 * (before - 2 * at + after), -1e-12)
    return float(np.linalg.norm(offsets)) * _VOXEL_MM
