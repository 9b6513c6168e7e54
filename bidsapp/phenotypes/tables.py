"""What participants.tsv, each sessions.tsv and the phenotype folder say about people and their visits."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from bidsapp.errors import DataError, ElmwaveError, listed
from bidsapp.io.datasets import study_folders
from bidsapp.io.names import labels_in
from bidsapp.io.tables import Table, key, read_table

PERSON_COLUMNS = ("participant_id", "subject_id", "participant", "subject", "sub_id", "sub", "ptid", "id")
VISIT_COLUMNS = ("session_id", "session", "ses", "viscode", "visit")
BASELINE_WORDS = ("bl", "baseline", "base")
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F", "w": "F"}


class Line(NamedTuple):
    """One row of a table."""

    table: Table
    row: int

    @property
    def session(self) -> str:
        """The label of the visit that the row names; empty if it names none."""
        columns = self.table.find(*VISIT_COLUMNS)
        return _bare(self.table.text(self.row, columns[0]) or "", "ses") if columns else ""


class Cell(NamedTuple):
    """One cell of a table, which can say where it is."""

    table: Table
    row: int
    column: int

    @property
    def text(self) -> str:
        """Empty if the value is missing."""
        return self.table.text(self.row, self.column) or ""

    @property
    def heading(self) -> str:
        """The column's name."""
        return self.table.columns[self.column]

    @property
    def line(self) -> int:
        """The line in the file, counted from 1."""
        return self.table.lines[self.row]

    @property
    def where(self) -> str:
        """The file, line and column, for an error message."""
        return self.table.where(self.row, self.column)

    def number(self) -> float:
        """The value, or NaN if it is missing. A word is refused."""
        return self.table.number(self.row, self.column)


class ConflictingCells(DataError):
    """Two rows give one person different values. `cell` is the first."""

    cell: Cell


def category(variable: str, text: str) -> str:
    """One spelling for a category, whatever its case and spacing, and whether a code is written 1 or 1.0."""
    folded = " ".join(text.split()).rstrip(".").upper().replace("−", "-")
    folded = re.sub(r"^(-?\d+)[.,]0+$", r"\1", folded)
    return _SEXES.get(key(text), folded) if variable == "sex" else folded


def loose(label: str) -> str:
    """A label as a spreadsheet may leave it: in any case, and without punctuation or leading zeros.

    Clinica writes ADNI's 002_S_0295 as ADNI002S0295.
    """
    if key(label) in BASELINE_WORDS:
        return "m0"
    return re.sub(r"^adni|(?<!\d)0+(?=\d)", "", key(label))


def _bare(label: str, entity: str) -> str:
    return re.sub(f"^{entity}[-_]", "", label, flags=re.IGNORECASE)


def agreed(cells: Iterable[Cell], meaning: Callable[[str], str], what: str, remedy: str) -> Cell | None:
    """The first cell with a value, provided that all of them mean the same."""
    filled = [cell for cell in cells if cell.text]
    for other in filled[1:]:
        if meaning(other.text) != meaning(filled[0].text):
            conflict = ConflictingCells(
                f"One person has two {what}: '{filled[0].text}' ({filled[0].where}) and '{other.text}' "
                f"(line {other.line}). {remedy}"
            )
            conflict.cell = filled[0]
            raise conflict
    return filled[0] if filled else None


def _read_people(path: Path) -> Table:
    return read_table(path, PERSON_COLUMNS, "Save it again as TSV, CSV or xlsx.")


class Phenotypes:
    """Rows by person and visit. Labels are those of the people's folders, however a table spells them.

    `folders` are the labels of everyone who has one. Only the sessions.tsv of those `wanted` are read, or everyone's if
    none is named.
    """

    def __init__(self, bids_dir: Path, participants_file: Path | None, folders: Collection[str], wanted: Sequence[str]):
        self.roots = study_folders(bids_dir)
        self.tables: list[Table] = []
        self.supplements: set[Table] = set()  # those of phenotype/, which only fill in what the others lack
        self.unread: list[str] = []  # why a table of phenotype/ could not be used
        self._column_for = cache(self._fullest_column)
        self._rows: dict[Table, dict[str, list[int]]] = {}
        self._people: dict[str, list[Line]] = {}
        self._visits: dict[str, dict[str, list[Line]]] = {}
        self._visit_labels: dict[str, dict[str, str]] = {}
        self.own_table = _read_people(participants_file) if participants_file else None
        if self.own_table:
            self._add_people(self.own_table, folders)
        self._in_own_table = {*self._people, *self._visits}
        # A file of labels alone must not hide the sites, ages and sexes that the dataset knows.
        standard = self._first("participants.tsv")
        self.standard_table = _read_people(standard) if standard else None
        if self.standard_table:
            self._add_people(self.standard_table, folders)
        self.listed = self._in_own_table or {*self._people, *self._visits}
        for subject in sorted(wanted or folders):
            self._add_sessions_table(subject)
        if folder := self._first("phenotype"):
            self._add_supplements(folder, folders)

    def _add_sessions_table(self, subject: str) -> None:
        path = self._first(f"sub-{subject}/sub-{subject}_sessions.tsv")
        if path:
            table = read_table(path, VISIT_COLUMNS)
            self.tables.append(table)
            for row in range(len(table.rows)):
                self._add(subject, Line(table, row))

    def _add_supplements(self, folder: Path, folders: Collection[str]) -> None:
        for path in sorted(folder.glob("[!.~]*")):
            if path.suffix.lower() in (".tsv", ".csv", ".xlsx"):
                try:
                    table = _read_people(path)
                except ElmwaveError as error:  # most are questionnaires that the analysis does not need
                    self.unread.append(f"phenotype/{path.name} was not used: {error}")
                else:
                    self.supplements.add(table)
                    self._add_people(table, folders)

    def add_measures(self, table: Table, folders: Collection[str]) -> None:
        """A table of --measures fills in what the others lack, as those of phenotype/ do."""
        self.supplements.add(table)
        self._add_people(table, {*folders, *self._people, *self._visits})

    def rows_of(self, table: Table) -> dict[str, list[int]]:
        """By person, their rows of one table."""
        return self._rows[table]

    def _first(self, name: str) -> Path | None:
        for root in self.roots:
            path = root / name
            if path.is_symlink() or path.exists():
                return path
        return None

    def is_unlisted(self, subject: str) -> bool:
        """Whether --participants-file was given, and leaves this person out."""
        return self.own_table is not None and subject not in self._in_own_table

    def is_replaced(self, table: Table, names: Sequence[str]) -> bool:
        """Whether --participants-file has one of these columns, and so stands in for participants.tsv."""
        return table is self.standard_table and self.own_table is not None and bool(self.own_table.find(*names))

    def main_tables_have(self, names: Sequence[str]) -> bool:
        """Whether a table outside phenotype/ has one of these columns."""
        return any(table.find(*names) for table in self.tables if table not in self.supplements)

    def _add_people(self, table: Table, folders: Collection[str]) -> None:
        self.tables.append(table)
        self._rows[table] = {}
        column = table.find(*PERSON_COLUMNS)[0]
        labels = [_bare(table.text(row, column) or "", "sub") for row in range(len(table.rows))]
        unlisted = set(folders) - set(labels)
        # A row goes to a folder that is spelt otherwise only if these two alone share the loose spelling.
        spellings = Counter(map(loose, [*folders, *(set(labels) - set(folders))]))
        by_loose = {loose(label): label for label in unlisted if spellings[loose(label)] == 2}
        for row, label in enumerate(labels):
            if label:
                subject = label if label in folders else by_loose.get(loose(label), label)
                self._add(subject, Line(table, row))
                self._rows[table].setdefault(subject, []).append(row)

    def _add(self, subject: str, line: Line) -> None:
        session = line.session
        if session:
            self._visits.setdefault(subject, {}).setdefault(loose(session), []).append(line)
            if line.table not in self.supplements:
                self._visit_labels.setdefault(subject, {})[loose(session)] = session
        else:
            self._people.setdefault(subject, []).append(line)

    def person_lines(self, subject: str) -> list[Line]:
        """The person's rows that name no visit."""
        return self._people.get(subject, [])

    def visit_lines(self, subject: str, session: str) -> list[Line]:
        """The rows of one visit; for images without a session, those of all visits."""
        visits = self._visits.get(subject, {})
        if session:
            return visits.get(loose(session), [])
        return list(chain.from_iterable(visits.values()))

    def sessions(self, subject: str) -> list[str]:
        """Every visit that a table or a folder of the input shows."""
        by_loose = dict(self._visit_labels.get(subject, {}))
        for root in self.roots:
            for session in labels_in(root / f"sub-{subject}", "ses"):
                by_loose[loose(session)] = session
        return list(by_loose.values())

    def visit_labels(self, subject: str) -> list[str]:
        """The person's visits, as the tables spell them."""
        return list(self._visit_labels.get(subject, {}).values())

    def has_column(self, names: Sequence[str]) -> bool:
        """Whether any table has one of these columns."""
        return any(table.find(*names) for table in self.tables)

    def columns(self) -> str:
        """The names of the tables' columns, as a list for an error message."""
        return listed(dict.fromkeys(column for table in self.tables for column in table.columns if column), 15)

    def cell(
        self, subject: str, session: str, variable: str, names: Sequence[str], *, supplements: bool = True
    ) -> Cell | None:
        """The cell that gives `variable` at a visit, under one of the column `names`; None if there is none.

        The visit's own value wins over the person's, --participants-file over the rest, and phenotype/ is last.
        """
        lines = [*self.visit_lines(subject, session), *self.person_lines(subject)]
        tables = dict.fromkeys(line.table for line in lines if supplements or line.table not in self.supplements)
        remedy = "Keep only the row of the visit that was scanned, or name sessions in both the table and the scans."
        for table in sorted(tables, key=lambda table: table in self.supplements):
            column = self._column_for(table, tuple(names))
            if column is not None:
                cells = [Cell(*line, column) for line in lines if line.table is table]
                if found := agreed(cells, lambda text: category(variable, text), f"values of {variable}", remedy):
                    return found
        return None

    def _fullest_column(self, table: Table, names: tuple[str, ...]) -> int | None:
        """The first of `names`, unless it is mostly empty or constant and another is not."""

        def merit(column: int) -> tuple[bool, bool, bool]:
            texts = [text for row in range(len(table.rows)) if (text := table.text(row, column))]
            is_mostly_filled = 2 * len(texts) > len(table.rows)
            varies = len(set(texts)) > 1
            return bool(texts), is_mostly_filled, varies

        if self.is_replaced(table, names):
            return None
        return max(table.find(*names), key=merit, default=None)
