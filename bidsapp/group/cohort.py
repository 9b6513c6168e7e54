"""From the included people's files to the cohort's arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.atlases.builtin import aal_on_coarse_grid
from bidsapp.errors import DataError, listed
from bidsapp.evaluation.cohort import Cohort, FeatureBlock
from bidsapp.features.family import Layout, parse_block_name
from bidsapp.group.people import Inclusion, Participant
from bidsapp.io.head_sizes import HeadSizeSource
from bidsapp.io.records import RERUN, read_feature
from bidsapp.io.tables import read_matrix
from bidsapp.settings import MAX_FEATURE_VALUES
from bidsapp.workers import run_all

_VALUES_WORTH_WORKERS = 10_000_000
_BATCHES = 20


class _StoredTable(NamedTuple):
    row: int  # in the cohort
    block: str
    path: Path
    checksum: int


def cohort_of(
    inclusion: Inclusion,
    covariates: pd.DataFrame,
    blocks: Mapping[str, FeatureBlock],
    head_size: HeadSizeSource,
) -> Cohort:
    """`covariates` and `blocks` have one row for everyone who is in."""
    people = inclusion.people
    scans = [scan for person in people for scan in person.scans.values()]
    return Cohort(
        people=np.array([person.label for person in people]),
        sessions=np.array([person.session for person in people]),
        diagnoses=np.array([person.diagnosis for person in people]),
        covariates=covariates,
        blocks=blocks,
        breathing_filtered=any("breathing_filtered" in scan.record.measures for scan in scans),
        spellings={person.diagnosis: inclusion.diagnoses.spelling(person.diagnosis) for person in people},
        head_size_source=head_size.value,
    )


def load_blocks(people: Sequence[Participant], names: Iterable[str], nprocs: int) -> dict[str, FeatureBlock]:
    """The stored features of these names, with one row for each of `people`."""
    blocks = _empty_blocks(people, sorted(set(names)))
    tables = []
    for row, person in enumerate(people):
        for name in sorted(blocks.keys() & person.blocks.keys()):
            if (measures := person.blocks[name].row) is not None:
                blocks[name].values[row, :, 0] = measures
            else:
                tables.append(_stored_table(row, person, name))
    batches: Iterable[list[tuple[_StoredTable, Array]]]
    if sum(block.values.size for block in blocks.values()) > _VALUES_WORTH_WORKERS:
        batches = run_all(_read_batch, [tables[start::_BATCHES] for start in range(_BATCHES)], nprocs, "Reading")
    else:
        batches = [_read_batch(tables)]
    for batch in batches:
        for table, values in batch:
            if values.shape != blocks[table.block].values.shape[1:]:
                raise DataError(f"{table.path} has another shape than other people's. {RERUN}")
            blocks[table.block].values[table.row] = values
    return blocks


def made_with(person: Participant, block: str) -> dict[str, Any]:
    """The regions and settings of a person's block. Features are pooled only if these are equal."""
    stored = person.blocks[block].record.features[block]
    return {"regions": stored["regions"], "settings": stored["settings"]}


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    """The settings that differ, as text; empty if none does."""
    found = []
    for name in {**ours, **theirs}:
        one, other = ours.get(name), theirs.get(name)
        if one == other:
            continue
        if isinstance(one, dict) and isinstance(other, dict):
            found.append(differences(one, other))
        elif name == "regions":
            found.append("the atlas's regions")
        else:
            found.append(f"{name} ({one} against {other})")
    return ", ".join(found)


def _empty_blocks(people: Sequence[Participant], names: list[str]) -> dict[str, FeatureBlock]:
    blocks = {}
    n_values = 0
    for name in names:
        having = [person for person in people if name in person.blocks]
        shared = _shared_settings(having, name)
        family, variant = parse_block_name(name)
        if family.layout is Layout.MEASURES:
            shape: tuple[int, ...] = (len(people), len(shared["regions"]), 1)
        else:
            shape = (len(people), *_read(_stored_table(0, having[0], name)).shape)
        n_values += math.prod(shape)
        if n_values > MAX_FEATURE_VALUES:
            raise DataError(
                f"{len(people):,} people with {listed(names)} have over {MAX_FEATURE_VALUES:,} feature values, "
                "which is the limit. Use a coarser atlas, or fewer --features."
            )
        present = np.array([name in person.blocks for person in people])
        values = np.zeros(shape, np.float32)
        blocks[name] = FeatureBlock(family, variant, values, present, tuple(shared["regions"]), shared["settings"])
        if family.layout is Layout.BY_REGION:
            columns, _ = read_matrix(_stored_table(0, having[0], name).path)
            blocks[name] = replace(blocks[name], columns=tuple(columns))
        if family.layout is Layout.VOXELS:
            labels = aal_on_coarse_grid()
            blocks[name] = replace(blocks[name], region_of_voxel=labels[labels > 0].astype(int) - 1)
    return blocks


def _shared_settings(people: list[Participant], block: str) -> dict[str, Any]:
    first = made_with(people[0], block)
    if unlike := [person for person in people if made_with(person, block) != first]:
        unlike_in = differences(made_with(unlike[0], block), first)
        options = "one --space" if unlike_in.startswith("Space") else "one set of options"
        raise DataError(
            f"The {block} features of {listed(f'sub-{person.label}' for person in unlike)} were made with other "
            f"settings than those of sub-{people[0].label}: {unlike_in}. "
            f"Run the participant level again with {options}, or choose people with --participant-label."
        )
    return first


def _stored_table(row: int, person: Participant, block: str) -> _StoredTable:
    scan = person.blocks[block]
    name = scan.record.features[block]["file"]
    return _StoredTable(row, block, scan.folder / name, scan.record.outputs[name])


def _read(table: _StoredTable) -> Array:
    family, _ = parse_block_name(table.block)
    values = read_feature(table.path, table.checksum).astype(np.float32)
    return values[aal_on_coarse_grid() > 0] if family.layout is Layout.VOXELS else family.layout.features(values)


def _read_batch(tables: list[_StoredTable]) -> list[tuple[_StoredTable, Array]]:
    return [(table, _read(table)) for table in tables]
