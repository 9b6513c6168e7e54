"""The cohort's blocks as the folds get them: read, with head size seen to, and with the hippocampus among them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.errors import DataError, in_words
from bidsapp.evaluation.cohort import FeatureBlock
from bidsapp.features.family import Layout, block_title, family_name_of, load_family, parse_block_name
from bidsapp.features.measures import source_of
from bidsapp.group.clinical import ClinicalData
from bidsapp.group.cohort import load_blocks, made_with
from bidsapp.group.covariates import Covariates
from bidsapp.group.head_size import LEAST_SHARE, HeadSizes
from bidsapp.group.people import Participant
from bidsapp.io.head_sizes import REFERENCE_HEAD_ML
from bidsapp.phenotypes.covariates import words_of
from bidsapp.phenotypes.measure_columns import hippocampus_columns
from bidsapp.registry import GREY_MATTER, HIPPOCAMPUS, TABLE

# A segmentation in the person's own space measures the hippocampus better than an atlas on their warped map.
_HIPPOCAMPUS_FROM = ("freesurfer", TABLE, "volumes")
_ONE_HIPPOCAMPUS = {"mm³": (1500, 10_000), "mL": (1.5, 10), "share of the head, or percent": (0, 0.6)}
_NO_VOLUMES = re.compile("pet|suvr?|dvr|fdg|pib|tau|amyloid|av|cbf|asl|perfusion|dti|fa|md|thickness|intensity")


@dataclass(frozen=True)
class BlockLoader:
    """Gives blocks with one row for each of the people whom it is asked for."""

    head_sizes: HeadSizes
    covariates: Covariates
    nprocs: int
    clinical: ClinicalData | None = None

    def load(self, names: Iterable[str], people: Sequence[Participant]) -> dict[str, FeatureBlock]:
        """The stored blocks and tables of these names. For a hippocampus, that is the block that it comes from."""
        blocks = self.head_sizes.rescaled(load_blocks(people, map(source_of, names), self.nprocs), people)
        for name, block in blocks.items():
            if block.family.is_native and block.modality != GREY_MATTER:
                blocks[name] = replace(block, head_sizes=self._head_sizes_of(block, people))
        return blocks

    def _head_sizes_of(self, block: FeatureBlock, people: Sequence[Participant]) -> Array | None:
        """Those that came with the measures, or else the cohort's; None if too few people have one."""
        own = np.full(len(people), np.nan)
        for row in np.flatnonzero(block.present).tolist():
            own[row] = people[row].blocks[block.name].record.measures.get("head_size", np.nan)
        of_cohort = self.covariates.frame(people).reindex(columns=["head_size"]).head_size.to_numpy(float)
        for millilitres in (own, of_cohort):
            if np.isfinite(millilitres[block.present]).mean() >= LEAST_SHARE:
                return millilitres
        return None

    def hippocampus(self, people: Sequence[Participant]) -> FeatureBlock | None:
        """From the best of the blocks that have it for most people; None if no block has it."""
        found = []
        for name, columns in _blocks_with_a_hippocampus(people).items():
            with suppress(DataError):  # a block that cannot be pooled is refused if a pipeline asks for it
                source = self.load([name], people)[name]
                if block := _as_volume(source, columns):
                    found.append(block)
        most = max((block.present.sum() for block in found), default=0)
        return next((block for block in found if block.present.sum() >= LEAST_SHARE * most), None)


def _blocks_with_a_hippocampus(people: Sequence[Participant]) -> dict[str, list[str]]:
    """Each with its columns that add up to it, the best block first."""
    someone_with = {name: person for person in people for name in person.blocks}
    names = [name for name in sorted(someone_with) if parse_block_name(name)[0].layout is Layout.MEASURES]
    found = {}
    for family in _HIPPOCAMPUS_FROM:
        for name in [name for name in names if family_name_of(name) == family]:
            columns = hippocampus_columns(made_with(someone_with[name], name)["regions"])
            if columns and not any(map(_NO_VOLUMES.fullmatch, words_of(name))):
                found[name] = columns
    return found


def _as_volume(source: FeatureBlock, columns: list[str]) -> FeatureBlock | None:
    """None if the numbers are of another size than a volume's, as uptake ratios are."""
    raw = hippocampus_of(replace(source, head_sizes=None), {"Columns": columns, "DividedByHeadSize": False})
    if not raw.present.any():
        return None
    typical = np.median(raw.values[raw.present]) / 2
    unit = next((unit for unit, (low, high) in _ONE_HIPPOCAMPUS.items() if low < typical < high), None)
    if source.family.name == TABLE and unit is None:
        return None
    is_divided_here = source.head_sizes is not None and unit in ("mm³", "mL")
    was_divided = source.settings.get("HeadSizeAdjustment") == "proportional"
    return hippocampus_of(source, {"Columns": columns, "DividedByHeadSize": is_divided_here or was_divided})


def hippocampus_of(source: FeatureBlock, settings: Mapping[str, Any]) -> FeatureBlock:
    """The sum of the settings' columns. Whoever lacks one, or the head size to divide by, is not present."""
    sides = source.values[:, [source.regions.index(name) for name in settings["Columns"]], 0]
    total = np.where((sides > 0).all(axis=1), sides.sum(axis=1), np.nan)
    if settings["DividedByHeadSize"] and source.head_sizes is not None:
        total = total * REFERENCE_HEAD_ML / source.head_sizes
    present = source.present & np.isfinite(total)
    return FeatureBlock(load_family(HIPPOCAMPUS), source.name, total[:, None, None], present, ("volume",), settings)


def unadjusted_notes(blocks: Iterable[FeatureBlock]) -> list[str]:
    """For the top of the report: the measures that keep head size in them."""
    native = [block for block in blocks if block.family.is_native and block.modality != GREY_MATTER]
    titles = [block_title(block.name) for block in native if block.head_sizes is None]
    if not titles:
        return []
    return [
        f"Any volumes in {in_words(titles)} are not adjusted for head size, as too few people have an intracranial "
        "volume. Give everyone's in an ICV column."
    ]
