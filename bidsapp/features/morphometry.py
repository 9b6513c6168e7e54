"""The field's own measures of a grey-matter map: its volume by region, and its smoothed voxels."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bidsapp.arrays import Array
from bidsapp.features.family import FeatureFamily, FeatureSettings, FeatureTable, GreyMatter, Layout
from bidsapp.registry import GREY_MATTER, MOMENT_ATLAS, VOXEL_STEP

_FWHM_MM = 8
_FWHM_PER_SD = np.sqrt(8 * np.log(2))


class Volumes(FeatureFamily[GreyMatter]):
    """The grey matter in each region."""

    name = "volumes"
    title = "regional grey-matter volumes"
    modality = GREY_MATTER
    layout = Layout.MEASURES
    suffix = "atlas-{variant}_volumes"
    description = "Each region's grey matter in mm³, not adjusted for head size. They are native if it is Modulated."
    variants = (MOMENT_ATLAS,)
    is_native = True

    def compute(self, scan: GreyMatter, settings: FeatureSettings) -> list[FeatureTable]:
        native_mm3 = scan.voxel_size**3 / scan.head_scale
        sums = np.bincount(scan.labels.ravel(), scan.values.ravel())[1:]
        tables = [FeatureTable(scan.atlas, sums[None] * native_mm3, scan.regions)]
        for atlas in scan.users_atlases:
            sums = atlas.members @ scan.values.ravel(order="F")
            sums[atlas.members.sum(axis=1) == 0] = np.nan  # the atlas's image lacks the region
            tables.append(FeatureTable(atlas.name, sums[None] * native_mm3, atlas.regions, regions=atlas.regions))
        return tables

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        atlases = ["AAL [@tzourio2002]" if table.variant == MOMENT_ATLAS else table.variant for table in tables]
        return f"Grey matter was summed over each region of {' and of '.join(atlases)}."

    def direction(self, variant: str, pattern: Array) -> Array:
        return pattern[:, 0]


class Voxels(FeatureFamily[GreyMatter]):
    """The smoothed map itself, as in voxel-based morphometry."""

    name = "voxels"
    title = "grey-matter voxels"
    modality = GREY_MATTER
    layout = Layout.VOXELS
    suffix = "desc-{variant}_voxels"
    description = f"Grey matter, smoothed by {_FWHM_MM} mm FWHM and adjusted for head size if that is known."
    variants = (f"fwhm{_FWHM_MM}",)
    variant_option = "a grey-matter map"

    def compute(self, scan: GreyMatter, settings: FeatureSettings) -> list[FeatureTable]:
        sigma = _FWHM_MM / _FWHM_PER_SD / scan.voxel_size
        smoothed = scan.values.astype(np.float32)
        for axis in range(3):  # thinning each axis as soon as it is smooth spares most of the work
            smoothed = ndimage.gaussian_filter1d(smoothed, sigma, axis, mode="constant")
            smoothed = smoothed.take(range(0, smoothed.shape[axis], VOXEL_STEP), axis)
        return [FeatureTable(self.variants[0], smoothed, ())]

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return (
            f"Maps were smoothed by {_FWHM_MM} mm FWHM, and taken every 4 mm inside the AAL regions as voxel features."
        )

    def atlas_of(self, variant: str) -> str:
        return MOMENT_ATLAS
