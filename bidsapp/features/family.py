"""What a feature family declares. Both levels know a family only through this."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from bidsapp.arrays import Array
from bidsapp.registry import CONNECTOME_ATLASES, FAMILIES, Modality
from bidsapp.settings import MomentOrders, Node2Vec


@dataclass(frozen=True)
class PooledSeries:
    """What an fMRI family gets: one visit's runs in one atlas, standardised and joined."""

    atlas: str
    regions: tuple[str, ...]
    values: Array  # volumes × regions; NaN for a region without signal
    amplitudes: Array  # (regions,): each one's SD before it was standardised, over that of the typical region


class Parcellation(NamedTuple):
    """An atlas on a map's grid."""

    name: str
    regions: tuple[str, ...]
    members: Any  # a sparse matrix of regions × voxels, whose first axis runs fastest


@dataclass(frozen=True)
class GreyMatter:
    """What a grey-matter family gets: one map, adjusted for head size if that is known, and an atlas on its grid."""

    atlas: str
    regions: tuple[str, ...]
    values: Array  # x × y × z
    labels: Array  # x × y × z; regions count from 1
    voxel_size: float  # mm
    head_scale: float = 1.0  # what the native map was multiplied by, to adjust it for head size
    users_atlases: tuple[Parcellation, ...] = ()


@dataclass(frozen=True)
class Segmentation:
    """What a FreeSurfer family gets: one subject's statistics by region, with NaN for a region that is not listed."""

    volumes: Mapping[str, float]  # mm³
    thickness: Mapping[str, float]  # mm; empty if no surfaces were made
    parcellation: str  # of the cortex


@dataclass(frozen=True)
class FeatureSettings:
    """The options that families read."""

    embedding: str
    node2vec: Node2Vec
    seed: int
    moments: tuple[str, ...]
    moment_orders: MomentOrders


@dataclass(frozen=True)
class FeatureTable:
    """One person's features of one variant, as they are stored."""

    variant: str  # the atlas, or whatever else tells a family's tables apart
    values: Array  # as its family's layout says
    columns: Sequence[str]
    settings: Mapping[str, Any] = field(default_factory=dict)  # must be equal for two people to be pooled
    regions: Sequence[str] | None = None  # if they are not those of the scan


class Layout(Enum):
    """How a stored table becomes one person's features."""

    MATRIX = auto()  # symmetric regions × regions, of which the upper triangle counts
    BY_REGION = auto()  # regions × columns
    MEASURES = auto()  # 1 × regions, under their names. Each has a scale of its own, and may be skewed.
    VOXELS = auto()  # an image on the coarse grid, of which the voxels in an AAL region count

    def features(self, table: Array) -> Array:
        """Edges for a matrix, and regions × columns for the other tables."""
        if self is Layout.MATRIX:
            return table[np.triu_indices(len(table), 1)]
        return table.T if self is Layout.MEASURES else table


Scan = TypeVar("Scan", PooledSeries, GreyMatter, Segmentation)


class FeatureFamily(Generic[Scan]):
    """Subclass this, and add a line to `registry.FAMILIES`. The first five attributes and two methods are required."""

    name: ClassVar[str]
    modality: ClassVar[Modality]
    layout: ClassVar[Layout]
    suffix: ClassVar[str]  # ends its files' names; may hold {variant}
    description: ClassVar[str]  # for their sidecars
    version: ClassVar[int] = 1  # raise it when `compute` changes, and stored tables are made again
    needs_alignment: ClassVar[bool] = False  # each person's columns are arbitrary axes
    variants: ClassVar[tuple[str, ...]] = CONNECTOME_ATLASES  # the usual ones; the last is the default
    variant_option: ClassVar[str] = "--atlas"  # the option that makes others
    takes_all_variants: ClassVar[bool] = False  # they add to each other, where atlases are alternatives
    is_native: ClassVar[bool] = False  # stored as measured, not adjusted for head size
    title: ClassVar[str] = ""  # as people say it; may hold {variant}

    def compute(self, scan: Scan, settings: FeatureSettings) -> list[FeatureTable]:
        """One table for each variant that this scan gives."""
        raise NotImplementedError

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        """Its sentences for the methods text, given one table of each variant used. [@key] cites references.bib."""
        raise NotImplementedError

    def request(self, settings: FeatureSettings) -> dict[str, Any]:
        """The options that `compute` reads. Stored tables are made again when one of them changes."""
        return {}

    def modality_of(self, variant: str) -> Modality:
        """What that variant is made from."""
        return self.modality

    def atlas_of(self, variant: str) -> str:
        """The atlas whose regions are the rows; empty if there is nothing to localise."""
        return variant

    def direction(self, variant: str, pattern: Array) -> Array | None:
        """From a signed pattern (regions × columns), one signed value a region; None if the sign means nothing."""
        return None


@cache
def _family_class(path: str) -> Any:
    return pkgutil.resolve_name(path)


def load_family(name: str) -> FeatureFamily[Any]:
    """The registered family of that name."""
    family: FeatureFamily[Any] = _family_class(FAMILIES[name])()
    return family


def families_of(modality: Modality) -> list[FeatureFamily[Any]]:
    """All that are registered for a modality, in the registry's order."""
    return [family for family in map(load_family, FAMILIES) if getattr(family, "modality", None) == modality]


def block_name(family: str, variant: str) -> str:
    """As records, saved models and --features spell a block, such as edges:Combined164."""
    return f"{family}:{variant}"


def family_name_of(block: str) -> str:
    """That of a stored block, whether or not the family is registered."""
    return block.partition(":")[0]


def parse_block_name(name: str) -> tuple[FeatureFamily[Any], str]:
    """The family and the variant of a stored block."""
    family, _, variant = name.partition(":")
    return load_family(family), variant


def modality_of(block: str) -> Modality:
    """That of a stored block's family."""
    family, variant = parse_block_name(block)
    return family.modality_of(variant)


def block_title(block: str) -> str:
    """As people say it, such as "regional grey-matter volumes"."""
    family, variant = parse_block_name(block)
    return family.title.format(variant=variant) or block
