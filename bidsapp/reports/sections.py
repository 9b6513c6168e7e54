"""Sections through one person's image, under the template's outlines, so that the registration can be seen."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from bidsapp.arrays import Array, Grid
from bidsapp.atlases.atlas import between
from bidsapp.atlases.builtin import aal_labels
from bidsapp.atlases.templates import ATLAS_SPACE, COMMON_GRID, brain_template, tissue_priors
from bidsapp.reports.pages import address
from bidsapp.reports.pictures import THUMBNAIL_HEIGHT, in_grey, jpeg, side_by_side

_ORANGE, _SKY_BLUE = (0.9, 0.62, 0.0), (0.34, 0.71, 0.91)
_WHOLE_HEAD = ((-84, 84), (-118, 84), (-74, 88))  # mm along x, y and z
_TEMPORAL_LOBES = ((-56, 56), (-118, 84), (-46, 14))


class Section(NamedTuple):
    """A plane at right angles to one axis of the template, with left on the left."""

    axis: int
    millimetres: float
    box: tuple[tuple[int, int], ...] = _WHOLE_HEAD
    pixel: float = 1.0  # mm

    def of(self, volume: Array, grid: Grid, order: int = 1) -> Array:
        """Rows × columns of the volume's values. `grid` must be in the template's millimetres."""
        across, upward = (axis for axis in range(3) if axis != self.axis)
        columns = np.arange(*self.box[across], self.pixel)
        rows = np.arange(*self.box[upward], self.pixel)[::-1]
        points = np.full((3, len(rows), len(columns)), self.millimetres, np.float32)
        points[across], points[upward] = columns, rows[:, None]
        to_voxels = np.linalg.inv(grid.affine).astype(np.float32)
        voxels = np.tensordot(to_voxels[:3, :3], points, 1) + to_voxels[:3, 3, None, None]
        return ndimage.map_coordinates(volume, voxels, np.float32, order=order, prefilter=False)


# The first three are the thumbnail's.
_OVERVIEW = (Section(0, -4), Section(1, -20), Section(2, 2), Section(2, -22), Section(2, 34))
_HIPPOCAMPUS = tuple(Section(1, y, _TEMPORAL_LOBES, pixel=0.5) for y in (-12, -20, -28))
Outline = Callable[[Section], Array]


def _border(inside: Array) -> Array:
    return inside & ~ndimage.binary_erosion(inside, border_value=1)


@cache
def _brain(section: Section) -> Array:
    return _border(section.of(*brain_template(), order=0) > 0)


@cache
def _white_matter(section: Section) -> Array:
    return _border(section.of(tissue_priors().white, COMMON_GRID) > 0.5)


@cache
def _hippocampi(section: Section) -> Array:
    names, labels, grid = aal_labels()
    numbers = [names.index(f"Hippocampus_{side}") + 1 for side in "LR"]
    return _border(np.isin(section.of(labels, grid, order=0), numbers))


def _tiles(volume: Array, grid: Grid, sections: tuple[Section, ...], outlines: list[Outline]) -> list[Image.Image]:
    tiles = []
    for section, pixels in zip(sections, in_grey([section.of(volume, grid) for section in sections])):
        for outline, colour in zip(outlines, (_ORANGE, _SKY_BLUE)):
            pixels[outline(section)] = colour
        tiles.append(Image.fromarray((pixels * 255).astype(np.uint8)))
    return tiles


def _overview(tiles: list[Image.Image]) -> dict[str, Any]:
    strip = side_by_side(tiles[:3])
    small = strip.resize((strip.width * THUMBNAIL_HEIGHT // strip.height, THUMBNAIL_HEIGHT), Image.Resampling.BOX)
    return {"outlines": address(jpeg(side_by_side(tiles)), "jpeg"), "thumbnail": jpeg(small, quality=60)}


def of_grey_matter(grey: Array) -> dict[str, Any]:
    """For a map on the common grid: the addresses of `outlines` and `hippocampus`, and a `thumbnail` as JPEG."""
    coronal = side_by_side(_tiles(grey, COMMON_GRID, _HIPPOCAMPUS, [_hippocampi]))
    overview = _overview(_tiles(grey, COMMON_GRID, _OVERVIEW, [_brain, _white_matter]))
    return overview | {"hippocampus": address(jpeg(coronal), "jpeg")}


def of_bold(volume: Array, grid: Grid, space: str) -> dict[str, Any]:
    """The same without the hippocampus, for one volume on `grid` in `space`."""
    return _overview(_tiles(volume, grid.moved(between(space, ATLAS_SPACE)), _OVERVIEW, [_brain]))
