"""From a value of --features to the blocks that it stands for in a cohort."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bidsapp.arrays import Array
from bidsapp.errors import DataError, UsageError, listed, suggestion
from bidsapp.features.family import FeatureFamily, block_name, family_name_of, load_family
from bidsapp.io.tables import key
from bidsapp.registry import FUSED, FUSED_FAMILIES, HIPPOCAMPUS, STACKS, feature_names

ENOUGH_PEOPLE = 0.8  # a block is left out of a stack if it would leave fewer than this share of the people
Inventory = Mapping[str, Array]  # for each block, which of the contrast's people have it


class Features(NamedTuple):
    """A value of --features: a family or a stack such as `fused`, and perhaps an atlas or another variant."""

    family: str
    variant: str = ""

    @classmethod
    def parse(cls, text: str) -> "Features":
        """From `embedding` or `embedding:Networks32`."""
        family, _, variant = text.partition(":")
        known = {key(name).replace("grey", "gray"): name for name in feature_names()}
        if (spelling := key(family).replace("grey", "gray")) not in known:
            raise UsageError(f"--features {text} is unknown. {suggestion(family.lower(), known.values())}")
        return cls(known[spelling], variant)

    def __str__(self) -> str:
        return block_name(*self) if self.variant else self.family


def blocks_for(features: Features, inventory: Inventory, hints: Sequence[str]) -> list[str]:
    """All that anyone has. `hints` are the variants that other values of --features name."""
    if features.family not in STACKS:
        return _blocks_of(load_family(features.family), features.variant, inventory, hints)
    modalities = STACKS[features.family]
    families = [load_family(name) for name in FUSED_FAMILIES if name != HIPPOCAMPUS]
    blocks = []
    for family in families:
        if modalities and getattr(family, "modality", None) not in modalities:
            continue
        has_the_atlas = key(features.variant) in map(key, variants_of(family, inventory))
        wanted = features.variant if has_the_atlas and family.variant_option == "--atlas" else ""
        # Another atlas's connectomes must not stand in for those of the one that was named.
        if wanted or not features.variant or family.variants != families[0].variants:
            blocks += _blocks_of(family, wanted, inventory, hints)
    if features.variant and not any(is_variant(block, features.variant) for block in blocks):
        raise _nobody_has(families[0], features.variant, inventory)
    return blocks


def is_variant(block: str, variant: str) -> bool:
    """Whether that is the block's variant, however it is spelt."""
    return key(block.partition(":")[2]) == key(variant)


def hippocampus_in(inventory: Inventory) -> list[str]:
    """The cohort's one block of that family, or none."""
    return [name for name, who in inventory.items() if family_name_of(name) == HIPPOCAMPUS and who.any()]


def that_most_people_have(blocks: Sequence[str], inventory: Inventory) -> tuple[str, ...]:
    """The commonest block, and each next one that costs nobody or still leaves enough of those who have any."""
    anyone = np.any([inventory[block] for block in blocks], axis=0)
    having_all = anyone
    kept: set[str] = set()
    # Equally common blocks are tried one modality after another, so that a modality goes in or out whole.
    for block in sorted(blocks, key=lambda block: -inventory[block].sum()):
        remaining = having_all & inventory[block]
        if not kept or remaining.sum() >= min(having_all.sum(), ENOUGH_PEOPLE * anyone.sum()):
            kept.add(block)
            having_all = remaining
    return tuple(block for block in blocks if block in kept)


def variants_of(family: FeatureFamily[Any], inventory: Inventory) -> list[str]:
    """Those that anyone has: the usual ones in their order, then the others by name."""
    found = set()
    for name, who in inventory.items():
        if family_name_of(name) == family.name and who.any():
            found.add(name.partition(":")[2])
    return [variant for variant in family.variants if variant in found] + sorted(found - set(family.variants))


def _blocks_of(family: FeatureFamily[Any], wanted: str, inventory: Inventory, hints: Sequence[str]) -> list[str]:
    """The variant asked for; else all, the default, one that another value of --features names, or the only one."""
    found = variants_of(family, inventory)
    by_key = {key(variant): variant for variant in found}
    preferred = [by_key[key(variant)] for variant in [*family.variants[-1:], *hints] if key(variant) in by_key]
    if wanted:
        if key(wanted) not in by_key:
            raise _nobody_has(family, wanted, inventory)
        chosen = [wanted if wanted in found else by_key[key(wanted)]]
    elif family.takes_all_variants or len(found) < 2:
        chosen = found
    elif preferred:
        chosen = preferred[:1]
    else:
        is_fused_atlas = family.name in FUSED_FAMILIES and family.variant_option == "--atlas"
        example = block_name(FUSED if is_fused_atlas else family.name, found[0])
        raise UsageError(f"There are features for {listed(found)}. Choose one, as in --features {example}.")
    return [block_name(family.name, variant) for variant in chosen]


def _nobody_has(family: FeatureFamily[Any], variant: str, inventory: Inventory) -> DataError:
    return DataError(
        f"Nobody has {family.name} features for '{variant}' (found: {listed(variants_of(family, inventory))}). "
        f"Choose one of those, or make them with {family.variant_option}."
    )
