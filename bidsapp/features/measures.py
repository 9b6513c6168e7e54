"""The families that the group level makes: a user's table of measures, the hippocampus, and clinical data."""

from collections.abc import Sequence
from typing import Any

from bidsapp.arrays import Array
from bidsapp.errors import in_words
from bidsapp.features.family import FeatureFamily, FeatureTable, Layout, block_name, block_title, modality_of
from bidsapp.registry import CLINIC, CLINICAL, HIPPOCAMPUS, TABLE, Modality, table_modality


class TableOfMeasures(FeatureFamily[Any]):
    """One file of --measures. The variant is the file's stem, and its columns stand for regions."""

    name = TABLE
    title = "the table “{variant}”"
    layout = Layout.MEASURES
    variants = ()
    variant_option = "--measures"
    takes_all_variants = True
    is_native = True

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        sizes = [f"{len(table.values)} measures from the table “{table.variant}”" for table in tables]
        return f"We took {in_words(sizes)}."

    def modality_of(self, variant: str) -> Modality:
        return table_modality(variant)

    def atlas_of(self, variant: str) -> str:
        return block_name(self.name, variant)

    def direction(self, variant: str, pattern: Array) -> Array:
        return pattern[:, 0]


class Hippocampus(FeatureFamily[Any]):
    """Both hippocampi's volume over the intracranial volume. The variant is the block that they are taken from."""

    name = HIPPOCAMPUS
    title = "hippocampal volume"
    layout = Layout.MEASURES
    variants = ()
    variant_option = "a grey-matter map, FreeSurfer's output or --measures"

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        table = tables[0]
        source = f"{' plus '.join(table.settings['Columns'])} of {block_title(table.variant)}"
        divided = ", divided by the intracranial volume" if table.settings["DividedByHeadSize"] else ""
        return f"Hippocampal volume was {source}{divided}."

    def modality_of(self, variant: str) -> Modality:
        return modality_of(variant)

    def atlas_of(self, variant: str) -> str:
        return ""


class Clinical(FeatureFamily[Any]):
    """The columns of --clinical, with indicators for categories."""

    name = CLINICAL
    title = "clinical data"
    modality = CLINIC
    layout = Layout.MEASURES

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return (
            f"To test what the images add, a ridge on {in_words(tables[0].settings['Columns'])} (standardised, with "
            "indicators for categories) was set against the stack of that ridge and the images' blocks, on the same "
            "folds, in the people who had all of these."
        )

    def atlas_of(self, variant: str) -> str:
        return ""


def source_of(block: str) -> str:
    """The block that the hippocampus is taken from; any other block is its own source."""
    return block.removeprefix(f"{HIPPOCAMPUS}:")
