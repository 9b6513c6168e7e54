"""The tables of --measures, whose rows join people's visits as scans do."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import DataError, UsageError, listed
from bidsapp.features.family import block_name
from bidsapp.group.people import StoredScan
from bidsapp.group.stored import CheckedScan, StoredResults
from bidsapp.io.records import Record
from bidsapp.modalities.loader import fingerprint
from bidsapp.phenotypes.identifiers import loose
from bidsapp.phenotypes.measure_columns import COVARIATE, DIAGNOSIS
from bidsapp.phenotypes.tables import Phenotypes
from bidsapp.readers.measures import MeasureFile, Measures
from bidsapp.registry import TABLE, table_modality
from bidsapp.settings import GroupSettings

_FEWEST_TO_IDENTIFY = 10  # distinct values; two people can share fewer by chance
ModelColumns = Mapping[str, Sequence[str]]  # by stem, those that a saved model takes


@dataclass(frozen=True)
class JoinedTable:
    """One table, and whose its rows are."""

    file: MeasureFile
    measures: Measures
    head_sizes: Array  # by row, in mL; NaN if the table does not state one
    rows: Mapping[str, list[tuple[int, str]]]  # by participant label, each with its session

    def add_to(self, results: StoredResults, label: str, sessions: Collection[str]) -> None:
        """Add the person's rows. Their visits are spelt as in `sessions`, if they are among those."""
        modality = table_modality(self.measures.stem)
        by_session = self._rows_by_session(label, sessions)
        if not by_session:
            results.absent[modality] = f"No row in {self.file.table.path.name}."
        for session, row in by_session.items():
            visits = list(by_session) if self.file.is_longitudinal[row] else [session]
            scan = self._scan(row, session, visits)
            values = self.measures.values[row]
            present = values[~np.isnan(values)]
            fault = ""
            if 2 * len(present) < len(values):  # to fill in so many would be to impute the modality
                fault = f"{self.file.table.path.name} has only {len(present)} of its {len(values)} measures."
            elif len(np.unique(present)) >= _FEWEST_TO_IDENTIFY:
                scan.record.fingerprints.append(fingerprint(present, digits=6))
            results.scans.append(CheckedScan(modality, scan, fault))

    def _scan(self, row: int, session: str, visits: list[str]) -> StoredScan:
        feature = {"regions": list(self.measures.columns), "settings": {}}
        record = Record(
            {}, features={block_name(TABLE, self.measures.stem): feature}, visits=list(filter(None, visits))
        )
        if not np.isnan(self.head_sizes[row]):
            record.measures["head_size"] = float(self.head_sizes[row])
        return StoredScan(self.file.table.path.parent, session, record, self.measures.values[row])

    def _rows_by_session(self, label: str, sessions: Collection[str]) -> dict[str, int]:
        spellings = {loose(session): session for session in sessions}
        rows = self.rows.get(label, [])
        cross_sectional = [(row, session) for row, session in rows if not self.file.is_longitudinal[row]]
        by_session: dict[str, int] = {}
        for row, stated in cross_sectional or rows:
            session = spellings.setdefault(loose(stated), stated)
            first = by_session.setdefault(session, row)
            if not np.array_equal(self.measures.values[first], self.measures.values[row], equal_nan=True):
                table = self.file.table
                remedy = "Keep one." if stated else "Keep one, or name each row's visit in a session_id column."
                raise DataError(
                    f"{table.path} has two different rows for sub-{label}{f' at visit {stated}' if stated else ''}: "
                    f"lines {table.lines[first]} and {table.lines[row]}. {remedy}"
                )
        return by_session


def join_tables(
    files: Sequence[MeasureFile], phenotypes: Phenotypes, settings: GroupSettings, of_model: ModelColumns | None
) -> list[JoinedTable]:
    """Choose each file's columns. `phenotypes` has its rows, since it may hold diagnoses and covariates too."""
    protected = dict.fromkeys([*settings.confounds, *settings.clinical, settings.site_column or ""], COVARIATE)
    protected[settings.label_column or ""] = DIAGNOSIS
    protected.pop("", None)
    tables = []
    for file in files:
        measures = file.measures(protected) if of_model is None else _as_in_the_model(file, of_model)
        tables.append(JoinedTable(file, measures, file.head_sizes(), phenotypes.rows_of(file.table)))
    _refuse_one_stem(tables)
    return tables


def _as_in_the_model(file: MeasureFile, of_model: ModelColumns) -> Measures:
    """By its stem or, as studies name their files differently, by its columns."""
    path = file.table.path
    if not of_model:
        raise UsageError(f"The model takes no table of measures, so {path} would have no effect. Drop --measures.")
    n_found = {stem: len(columns) - len(file.lacks(columns)) for stem, columns in of_model.items()}
    stem = max(of_model, key=lambda stem: (n_found[stem], stem == file.stem))
    if lacking := file.lacks(of_model[stem]):
        raise DataError(
            f"{path} lacks {len(lacking)} of the {len(of_model[stem])} columns of the model's table '{stem}': "
            f"{listed(lacking)}. Add them, with n/a for what was not measured."
        )
    return file.measures_named(stem, of_model[stem])


def _refuse_one_stem(tables: list[JoinedTable]) -> None:
    paths: dict[str, Path] = {}
    for table in tables:
        path = table.file.table.path
        other = paths.setdefault(table.measures.stem.casefold(), path)
        if other != path:
            raise UsageError(
                f"--measures {other} and {path} would both be the block {TABLE}:{table.measures.stem}. "
                "Rename one or, if they hold the same measures of other people, join them."
            )


def account_of(tables: Sequence[JoinedTable]) -> pd.DataFrame:
    """measures.tsv: what became of each column."""
    rows: list[tuple[object, ...]] = []
    for table in tables:
        about = (block_name(TABLE, table.measures.stem), table.file.table.path.name)
        n_missing = np.isnan(table.measures.values).sum(axis=0)
        rows += [(*about, name, True, None, count) for name, count in zip(table.measures.columns, n_missing)]
        rows += [(*about, name, False, reason, None) for name, reason in table.measures.left_aside.items()]
    return pd.DataFrame(rows, columns=["block", "file", "column", "used", "reason", "n_missing"])
