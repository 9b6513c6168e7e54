"""The pictures in a person's report. They are arrays shown as they are, which needs no plotting library:
importing and drawing with matplotlib would take longer than the rest of the job."""

import io
from typing import Any

import numpy as np
from nibabel import orientations
from PIL import Image

from bidsapp.arrays import Array, Grid
from bidsapp.reports.pages import address

_GREYS = [(0, 0, 0), (255, 255, 255)]
_BLUE_RED = [(33, 76, 140), (110, 165, 205), (250, 250, 250), (235, 140, 105), (160, 25, 40)]
_NO_DATA = (246, 200, 95)
_SLICES = [(0, -26), (0, 4), (1, -20), (2, -28), (2, -12), (2, 10), (2, 38)]  # axis and millimetres
_WIDEST = 1200  # pixels
THUMBNAIL_HEIGHT = 72
_MILLIMETRES_A_PIXEL = 2
_TINT_STEPS = np.array([0.618, 0.414, 0.732])  # of red, green and blue; consecutive labels get unlike colours


def _address(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "png", compress_level=1)
    return address(content.getvalue(), "png")


def jpeg(image: Image.Image, quality: int = 85) -> bytes:
    """The content of its file. Lines keep their colour, as that is not halved in resolution."""
    content = io.BytesIO()
    image.convert("RGB").save(content, "jpeg", quality=quality, subsampling=0)
    return content.getvalue()


def connectome_thumbnail(series: Array) -> bytes:
    """A small JPEG of the correlations of volumes × regions."""
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.atleast_2d(np.corrcoef(series.T))
    small = _coloured(correlations, 1.0, _BLUE_RED).convert("RGB").resize((THUMBNAIL_HEIGHT,) * 2, Image.Resampling.BOX)
    return jpeg(small, quality=60)


def heatmap(values: Array, limit: float, colours: list[tuple[int, int, int]] = _BLUE_RED) -> str:
    """The address of a picture with a pixel for each value, coloured from −limit to limit; NaN is yellow."""
    return _address(_coloured(values, limit, colours))


def _coloured(values: Array, limit: float, colours: list[tuple[int, int, int]]) -> Image.Image:
    # Of the palette's 256 entries, the last is for NaN.
    levels = np.clip((np.nan_to_num(values) / limit + 1) * 127, 0, 254)
    image = Image.fromarray(np.where(np.isnan(values), 255, levels).astype(np.uint8))
    stops = np.linspace(0, 1, len(colours))
    channels = [np.interp(np.linspace(0, 1, 255), stops, channel) for channel in zip(*colours)]
    palette = np.vstack([np.transpose(channels), _NO_DATA])
    image.putpalette(palette.astype(np.uint8).tobytes())
    return image


def carpet(kept_series: Array, keep: Array) -> str:
    """The address of a picture of regions × volumes, each region standardised; dropped volumes are yellow.

    `kept_series` is kept volumes × regions, and `keep` is a mask of all volumes.
    """
    series = np.full((len(keep), kept_series.shape[1]), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        series[keep] = (kept_series - kept_series.mean(axis=0)) / kept_series.std(axis=0)
    stride = len(series) // _WIDEST + 1
    return heatmap(series[::stride].T, 2.5, _GREYS)


def motion_trace(displacement: Array, keep: Array, threshold: float) -> dict[str, Any]:
    """What the page needs to draw each volume's displacement (mm) as SVG, where y runs from 0 at `top` down to 1."""
    heights = np.where(np.isfinite(displacement), displacement, 0)
    top = max(float(heights.max()), 1.2 * threshold, 0.1)
    return {
        "points": " ".join(f"{volume + 0.5},{1 - height / top:.3f}" for volume, height in enumerate(heights)),
        "dropped": np.flatnonzero(~keep).tolist(),
        "threshold": round(1 - threshold / top, 3),
        "top": top,
    }


def brain_slices(volume: Array, grid: Grid, labels: Array) -> str:
    """The address of a picture of sagittal, coronal and axial slices, with left on the left.

    `volume` and `labels` are on `grid`. Each label is tinted in a colour of its own.
    """
    to_ras = orientations.io_orientation(grid.affine)
    affine = grid.affine @ orientations.inv_ornt_aff(to_ras, grid.shape)
    zooms = np.linalg.norm(affine[:3, :3], axis=0)

    def planes_of(values: Array) -> list[Array]:
        upright = orientations.apply_orientation(values, to_ras)
        planes = []
        for axis, millimetres in _SLICES:
            index = round((millimetres - affine[axis, 3]) / zooms[axis])
            plane = np.moveaxis(upright, axis, 0)[np.clip(index, 0, upright.shape[axis] - 1)]
            planes.append(plane.T[::-1])  # a picture's rows run downwards
        return planes

    pictures = [_tinted(pixels, plane) for pixels, plane in zip(in_grey(planes_of(volume)), planes_of(labels))]
    tiles = [_to_scale(pixels, np.delete(zooms, axis)) for pixels, (axis, _) in zip(pictures, _SLICES)]
    return _address(side_by_side(tiles))


def in_grey(planes: list[Array]) -> list[Array]:
    """Each plane as rows × columns × RGB between 0 and 1, all on one scale."""
    planes = [np.where(np.isfinite(plane), plane, 0) for plane in planes]
    all_values = np.concatenate([plane.ravel() for plane in planes])
    white = max(float(np.percentile(all_values, 99.5)), 1e-6)
    brightnesses = [np.clip(plane / white, 0, 1) for plane in planes]
    return [np.repeat(brightness[..., None], 3, axis=2) for brightness in brightnesses]


def _tinted(pixels: Array, labels: Array) -> Array:
    colours = labels[..., None] * _TINT_STEPS % 1
    return np.where(labels[..., None] > 0, 0.5 * pixels + 0.5 * colours, pixels)


def _to_scale(pixels: Array, voxel_size: Array) -> Image.Image:
    """`voxel_size` is a voxel's width and height, in millimetres."""
    n_rows, n_columns, _ = pixels.shape
    millimetres = np.multiply((n_columns, n_rows), voxel_size)
    size = np.ceil(millimetres / _MILLIMETRES_A_PIXEL).clip(1, 200).astype(int)
    image = Image.fromarray((pixels * 255).astype(np.uint8))
    return image.resize(tuple(size), Image.Resampling.NEAREST)


def side_by_side(tiles: list[Image.Image]) -> Image.Image:
    """On black, each centred in height."""
    width = sum(tile.width for tile in tiles)
    height = max(tile.height for tile in tiles)
    strip = Image.new("RGB", (width, height))
    left = 0
    for tile in tiles:
        strip.paste(tile, (left, (height - tile.height) // 2))
        left += tile.width
    return strip
