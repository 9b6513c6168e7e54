"""Any table of people or visits × numbers, such as those of asegstats2table and CAT12."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import DataError, listed
from bidsapp.io.tables import Table, key, read_table
from bidsapp.phenotypes.covariate_columns import NUMBER, are_missing_codes, possible_numbers
from bidsapp.phenotypes.covariates import DECLARED
from bidsapp.phenotypes.identifiers import PERSON_COLUMNS, VISIT_COLUMNS, VISIT_IN_NAME
from bidsapp.phenotypes.measure_columns import IDENTIFIER, reason_by_name, reason_by_values
from bidsapp.readers.map_labels import person_and_visit

# FreeSurfer's table writers head the subjects' column with what they measured, and CAT12 with "names".
_PARCELLATIONS = ("aparc", "aparc.a2009s", "aparc.DKTatlas", "aparc.DKTatlas.mapped", "aparc.pial", "BA_exvivo")
_SURFACE_MEASURES = ("thickness", "volume", "area", "meancurv", "thicknessstd")
_FREESURFER_HEADINGS = (
    *("Measure:volume", "Measure:mean"),
    *map(".".join, product(("lh", "rh"), _PARCELLATIONS, _SURFACE_MEASURES)),
)
_SCAN_COLUMNS = (*PERSON_COLUMNS, *_FREESURFER_HEADINGS, "names", "name", "scan", "filename", "mrid", "subjid")
_N_ADDED = 2


@dataclass(frozen=True)
class Measures:
    """The numbers of one table that become features."""

    stem: str  # names the block
    columns: tuple[str, ...]
    values: Array  # the table's rows × columns; NaN for what is missing
    left_aside: Mapping[str, str]  # the other columns, each with the reason


@dataclass(frozen=True)
class MeasureFile:
    """One file of --measures. `table` starts with two added columns, for the person and the visit of each row."""

    table: Table
    is_longitudinal: Array  # by row: measured by FreeSurfer's longitudinal stream, which sees all of a person's visits

    @classmethod
    def read(cls, path: Path) -> "MeasureFile":
        """Refuses a table that does not say whose each row is."""
        table = read_table(path, _SCAN_COLUMNS, "Save it again as TSV, CSV or xlsx.")
        column = table.find(*_SCAN_COLUMNS)[0]
        _refuse_misaligned(table)
        names = [table.text(row, column) or "" for row in range(len(table.rows))]
        rows = [[*person_and_visit(name), *cells] for name, cells in zip(names, table.rows)]
        is_by_roster = key(table.columns[column]) == "rid"  # that is matched to ADNI's identifiers later
        added = ["rid" if is_by_roster else "participant_id", VISIT_IN_NAME]
        is_longitudinal = np.array([".long." in name for name in names], bool)
        return cls(Table(path, [*added, *table.columns], rows, table.lines), is_longitudinal)

    @property
    def stem(self) -> str:
        """The file's name without its extension, and without spaces."""
        return "_".join(self.table.path.stem.split())

    @property
    def _own_columns(self) -> range:
        return range(_N_ADDED, len(self.table.columns))

    def measures(self, protected: Mapping[str, str]) -> Measures:
        """Every column that may be a feature. `protected` are those that options name, each with its reason."""
        reasons = {key(name): IDENTIFIER for name in (*_SCAN_COLUMNS, *VISIT_COLUMNS)}
        reasons |= {key(name): reason for name, reason in protected.items()}
        kept: dict[str, Array] = {}
        left_aside = {}
        for number, column in enumerate(self._own_columns, 1):
            name = self.table.columns[column]
            reason = reasons.get(key(name)) or reason_by_name(name) or self._reason_by_text(column)
            if not reason:
                values = self._numbers(column)
                reason = reason_by_values(values)
            if reason:
                left_aside[name or f"column {number}"] = reason
            elif name not in kept:
                kept[name] = values
            elif not np.array_equal(kept[name], values, equal_nan=True):
                raise DataError(f"{self.table.path} has two different columns named {name}. Rename one.")
        if not kept:
            reasons_given = listed(f"{name} ({reason})" for name, reason in left_aside.items())
            raise DataError(
                f"{self.table.path} has no column of measures. It has {reasons_given}. "
                "Give a table with a row for each person or visit, and a column for each measure."
            )
        return Measures(self.stem, tuple(kept), np.column_stack(list(kept.values())), left_aside)

    def lacks(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that no column has."""
        return [name for name in names if not self.table.find(name)]

    def measures_named(self, stem: str, names: Sequence[str]) -> Measures:
        """The columns that a saved model takes, in its order and under its stem, whatever their values here."""
        positions = [self._position(name) for name in names]
        others = [self.table.columns[column] for column in self._own_columns if column not in positions]
        values = np.column_stack([self._numbers(column) for column in positions])
        return Measures(stem, tuple(names), values, dict.fromkeys(others, "not in the model"))

    def head_sizes(self) -> Array:
        """Each row's intracranial volume in mL, if the table has one of its own; else NaN."""
        covariate = DECLARED["head_size"]
        columns = list(filter(self.table.is_filled, self.table.find(*covariate.columns)))
        if not columns:
            return np.full(len(self.table.rows), np.nan)
        return possible_numbers(covariate, pd.Series(self.table.numbers(columns[0]))).to_numpy()

    def _position(self, name: str) -> int:
        return self.table.columns.index(name) if name in self.table.columns else self.table.find(name)[0]

    def _reason_by_text(self, column: int) -> str:
        texts = [text for row in range(len(self.table.rows)) if (text := self.table.text(row, column))]
        n_numbers = sum(1 for text in texts if NUMBER.fullmatch(text))
        return "text" if 2 * n_numbers < len(texts) else ""

    def _numbers(self, column: int) -> Array:
        """A word among numbers is refused with its line."""
        values = self.table.numbers(column)
        is_missing = np.isnan(values)
        is_missing[~is_missing] = are_missing_codes(values[~is_missing])
        return np.where(is_missing, np.nan, values)


def _refuse_misaligned(table: Table) -> None:
    """The hemispheres' tables are often pasted side by side, each with its own column of subjects."""
    columns = table.find(*_FREESURFER_HEADINGS)
    for row, cells in enumerate(table.rows):
        names = {cells[column].rstrip("/") for column in columns}
        if len(names) > 1:
            raise DataError(
                f"{table.path}, line {table.lines[row]} is of several subjects: {listed(sorted(names))}. "
                "Give the tables that were pasted together as files of their own."
            )
