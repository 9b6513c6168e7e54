"""FreeSurfer's and FastSurfer's own statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.family import FeatureFamily, FeatureSettings, FeatureTable, Layout, Segmentation
from bidsapp.registry import FREESURFER

ASEG, THICKNESS = "aseg", "thickness"


class FreeSurfer(FeatureFamily[Segmentation]):
    """Volumes and thickness are blocks of their own, so that the weaker does not dilute the other."""

    name = "freesurfer"
    title = "FreeSurfer {variant}"
    modality = FREESURFER
    layout = Layout.MEASURES
    suffix = "desc-{variant}_freesurfer"
    description = "As FreeSurfer printed them: volumes in mm³ (aseg), or mean cortical thickness in mm."
    variants = (ASEG, THICKNESS)
    variant_option = "--freesurfer-dir"
    takes_all_variants = True
    is_native = True

    def compute(self, scan: Segmentation, settings: FeatureSettings) -> list[FeatureTable]:
        tables = [_table(ASEG, scan.volumes, {})]
        if scan.thickness:
            tables.append(_table(THICKNESS, scan.thickness, {"Parcellation": scan.parcellation}))
        return tables

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        measures = []
        for table in tables:
            if table.variant == ASEG:
                measures.append(f"{len(table.values)} volumes of the automatic segmentation")
            else:
                atlas = table.settings["Parcellation"]
                measures.append(f"the mean cortical thickness of {len(table.values)} {atlas} regions")
        return f"From the statistics of {tables[0].settings['Software']} we took {' and '.join(measures)}."

    def atlas_of(self, variant: str) -> str:
        return self.title.format(variant=variant)

    def direction(self, variant: str, pattern: Array) -> Array:
        return pattern[:, 0]


def _table(variant: str, by_region: Mapping[str, float], settings: Mapping[str, Any]) -> FeatureTable:
    regions = list(by_region)
    return FeatureTable(variant, np.array([list(by_region.values())]), regions, settings, regions)
