"""Bringing volumes, thicknesses, uptake ratios and other measures onto scales that suit a linear model."""

from dataclasses import dataclass

import numpy as np

from bidsapp.arrays import Array
from bidsapp.learning.base import mean_of_present

_KNEE = 0.1  # of a column's mean; above it the transform is a logarithm, and below it linear, so zeros are harmless
_FAR_OUT = 3  # quartile ranges beyond the quartiles, as in Tukey's fences


@dataclass(frozen=True)
class MeasureScale:
    """What the training people say of each column. Every field is (columns,)."""

    knees: Array  # zero for a column with negative values, which stays linear
    lowest: Array  # the fences, after the transform
    highest: Array

    @classmethod
    def of(cls, values: Array) -> "MeasureScale":
        """From training people × columns, with NaN for what is missing."""
        knees = np.where((values < 0).any(axis=0), 0, _KNEE * mean_of_present(values))
        first, third = _quartiles(_logarithms(values, knees))
        # A column that is mostly one value has no quartile range, and only its outliers say anything.
        reach = np.where(third > first, _FAR_OUT * (third - first), np.inf)
        return cls(knees, first - reach, third + reach)

    def transform(self, values: Array) -> Array:
        """People × columns without their skew. A failed segmentation's or a mistyped value is moved in to the fence."""
        return _logarithms(values, self.knees).clip(self.lowest, self.highest)

    def is_far_out(self, values: Array) -> Array:
        """People × columns: which values lie beyond the fences."""
        transformed = _logarithms(values, self.knees)
        return (transformed < self.lowest) | (transformed > self.highest)


def _logarithms(values: Array, knees: Array) -> Array:
    is_logged = knees > 0
    return np.where(is_logged, np.arcsinh(values / np.where(is_logged, knees, 1)), values)


def _quartiles(values: Array) -> tuple[Array, Array]:
    """The first and third of each column's present values; zero if it has none."""
    ascending = np.sort(values, axis=0)  # NaN sorts last. np.nanquantile would loop over the columns.
    last = np.maximum(np.sum(~np.isnan(values), axis=0) - 1, 0)
    first, third = np.take_along_axis(ascending, np.array([last // 4, last - last // 4]), axis=0)
    return np.nan_to_num(first), np.nan_to_num(third)
