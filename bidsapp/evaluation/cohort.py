"""Everyone's features and covariates, one row a person."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from bidsapp.arrays import Array
from bidsapp.features.family import FeatureFamily, FeatureTable, Layout, block_name
from bidsapp.phenotypes.covariates import Role, role_of
from bidsapp.registry import Modality

Coding = Mapping[str, Sequence[str] | None]  # for each covariate, its categories or None for a number


@dataclass(frozen=True)
class FeatureBlock:
    """One variant of one family, such as `edges:Combined164`, for everyone."""

    family: FeatureFamily[Any]
    variant: str
    values: Array  # people × edges or voxels, or people × regions × columns; NaN where a region is missing
    present: Array  # who has it
    regions: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    head_sizes: Array | None = None  # mL or NaN, if each fold is to take them out of the values
    columns: tuple[str, ...] = ()  # of each region, if it has several
    region_of_voxel: Array | None = None  # counted from 0, if the features are voxels

    @property
    def name(self) -> str:
        """As records, saved models and --features spell it."""
        return block_name(self.family.name, self.variant)

    @property
    def modality(self) -> Modality:
        """The kind of scan that it was made from."""
        return self.family.modality_of(self.variant)

    @property
    def atlas(self) -> str:
        """The atlas of its regions."""
        return self.family.atlas_of(self.variant)

    @property
    def width(self) -> int:
        """The number of features a person."""
        return int(np.prod(self.values.shape[1:]))

    @property
    def example(self) -> FeatureTable:
        """The first row's table, which has everyone's shape and settings."""
        return FeatureTable(self.variant, self.by_region(self.values[0].ravel()), (), self.settings)

    def by_region(self, by_feature: Array) -> Array:
        """From one value a feature, regions × columns. An edge stands in the rows of both its ends.

        Voxels make one row; see `of_each_region`.
        """
        if self.family.layout is Layout.MATRIX:
            return squareform(by_feature, checks=False)
        return by_feature.reshape(len(self.regions) if self.region_of_voxel is None else 1, -1)

    def of_each_region(self, by_feature: Array) -> list[Array]:
        """From one value a feature, each region's values. Regions can differ in how many they have."""
        if self.region_of_voxel is None:
            return list(self.by_region(by_feature))
        ends = np.cumsum(np.bincount(self.region_of_voxel, minlength=len(self.regions)))
        return np.split(by_feature[np.argsort(self.region_of_voxel, kind="stable")], ends[:-1])

    def of(self, people: Array) -> "FeatureBlock":
        """The block of these rows alone."""
        head_sizes = None if self.head_sizes is None else self.head_sizes[people]
        return replace(self, values=self.values[people], present=self.present[people], head_sizes=head_sizes)


@dataclass(frozen=True)
class Cohort:
    """One row a person, in the order of their labels."""

    people: Array  # labels
    sessions: Array
    diagnoses: Array  # "" if unknown
    covariates: pd.DataFrame  # floats and categoricals, with NaN for unknown
    blocks: Mapping[str, FeatureBlock]  # by name
    breathing_filtered: bool = False  # out of anyone's displacement
    spellings: Mapping[str, str] = field(default_factory=dict)  # of the diagnoses, as they are shown
    head_size_source: str = "none"  # the kind of intracranial volume that everyone's maps are divided by

    def having(self, blocks: Iterable[str]) -> Array:
        """Who has all of these blocks."""
        return np.all([self.blocks[name].present for name in blocks], axis=0)

    @cached_property
    def sites(self) -> Array:
        """Everyone's site as text; empty if unknown."""
        if "site" not in self.covariates:
            return np.full(len(self.people), "")
        return self.covariates["site"].astype(object).fillna("").to_numpy(str)

    def sites_among(self, people: Array) -> Array | None:
        """Everyone's site, if these people come from more than one."""
        return self.sites if len(set(self.sites[people])) > 1 else None

    def confounds_of(self, blocks: Iterable[str], named: Collection[str]) -> list[str]:
        """The covariates that a verdict on these blocks allows for. `named` are those that the user added."""
        of_scans = {name for block in blocks for name in self.blocks[block].modality.confounds}
        return [name for name in self.covariates if role_of(name) == Role.CONFOUND or name in {*of_scans, *named}]

    def spelt(self, diagnoses: Array) -> list[str]:
        """As they are shown."""
        return [self.spellings.get(diagnosis, diagnosis) for diagnosis in diagnoses.tolist()]

    def baseline_features(self, named: Collection[str]) -> Array:
        """People × columns: the confounds, as the baseline that sees no image takes them."""
        return self.encoded(self.coding(varying_confounds(self.covariates, named)))

    def coding(self, names: Iterable[str]) -> Coding:
        """How these covariates become columns in this cohort."""
        coding: dict[str, list[str] | None] = {}
        for name in names:
            values = self.covariates[name]
            is_category = values.dtype == "category"
            coding[name] = values.cat.remove_unused_categories().cat.categories.tolist() if is_category else None
        return coding

    def encoded(self, coding: Coding) -> Array:
        """People × columns: numbers as they are, categories as indicators; NaN if unknown."""
        columns = [np.zeros((len(self.people), 0))]
        for name, categories in coding.items():
            if categories is None:
                columns.append(self.covariates[[name]].to_numpy(float))
            else:
                indicators = self.covariates[[name]].to_numpy(object) == np.array(categories, object)
                columns.append(np.where(indicators.any(axis=1, keepdims=True), indicators, np.nan))
        return np.hstack(columns)


def varying_confounds(covariates: pd.DataFrame, named: Collection[str]) -> list[str]:
    """The confounds in which people differ. `named` are those that the user added."""
    confounds = [name for name in covariates if role_of(name) != Role.DESCRIPTIVE or name in named]
    return [name for name in confounds if covariates[name].nunique() > 1]
