"""Whether an image can be a grey-matter map in template space."""

import numpy as np
from scipy import ndimage

from bidsapp.arrays import Array
from bidsapp.errors import Excluded
from bidsapp.modalities.alignment import MapFit
from bidsapp.settings import Quality

_CORE = 0.7  # prior probability above which a voxel is surely of that tissue
_LEAST_IN_CORE = 0.25
_MOST_OUTSIDE = 0.1
_MARGIN_VOXELS = 7


def check_values(values: Array, *, modulated: bool) -> None:
    """Raises `Excluded` for a map that is empty, binary, or not a probability."""
    positive = values[values > 0.01]
    if positive.size < 100:
        raise Excluded("The grey-matter map is empty. Check the segmentation.")
    largest = float(positive.max())
    if np.mean(positive < 0.99 * largest) < 0.01:
        raise Excluded("The grey-matter map is binary. Give tissue probabilities, not a mask.")
    highest_plausible = 5 if modulated else 1.1
    if np.mean(positive > highest_plausible) > 0.01:
        raise Excluded(f"The grey-matter map reaches {largest:.3g}, so it holds no probabilities. Check the file.")


def near_brain(grey_prior: Array, white_prior: Array) -> Array:
    """A mask of the template's brain with a margin, on the priors' grid."""
    return ndimage.maximum_filter(grey_prior + white_prior > 0.3, _MARGIN_VOXELS)


def check_anatomy(grey: Array, total: float, grey_prior: Array, white_prior: Array, brain: Array) -> None:
    """Raises `Excluded` unless the tissue lies where grey matter does. `total` counts what is off the grid too."""
    outside = 1 - grey[brain].sum() / total
    if outside > _MOST_OUTSIDE:
        raise Excluded(
            f"{outside:.0%} of the grey-matter map lies outside the template's brain, so it is in the wrong "
            "space or badly registered. Check the normalisation."
        )
    in_grey = grey[grey_prior > _CORE].mean()
    in_white = grey[white_prior > _CORE].mean()
    if in_grey < _LEAST_IN_CORE or in_white > 1.1 * in_grey:
        raise Excluded(
            f"The grey-matter map averages {in_grey:.2f} in the template's grey matter and {in_white:.2f} in its "
            "white matter, so it shows another tissue. Check whether the tissue maps are swapped."
        )


def check_fit(fit: MapFit, limits: Quality) -> None:
    """Raises `Excluded` for a map that is moved, misshapen, or lacks a part."""
    if fit.shift > limits.max_map_shift:
        raise Excluded(
            f"The grey-matter map lies {fit.shift:.0f} mm off the template, and the limit is "
            f"{limits.max_map_shift:g} mm. Check the registration and the image's header."
        )
    if fit.missing > limits.max_map_missing:
        raise Excluded(
            f"The grey-matter map lacks a part of the brain: {fit.missing:.0f} mL are empty, and the limit is "
            f"{limits.max_map_missing:g} mL. Check the brain mask, the field of view and for a lesion."
        )
    if not fit.likeness >= limits.min_map_likeness:
        raise Excluded(
            f"The grey-matter map does not follow the template's folds: they correlate at {fit.likeness:.2f}, and "
            f"{limits.min_map_likeness:g} is needed. The registration or the segmentation has failed."
        )


def intracranial_volume(grey: float, white: float, csf: float) -> float:
    """The three tissues' volumes together, in mL: CSF takes the place of what the brain loses."""
    total = float(grey + white + csf)
    if white < 0.1 * total or csf < 0.01 * total:
        raise Excluded(
            f"{grey:.0f} mL of grey matter, {white:.0f} of white matter and {csf:.0f} of CSF give no plausible "
            "intracranial volume. Check the segmentation."
        )
    return total
