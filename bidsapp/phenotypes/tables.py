"""What participants.tsv, each sessions.tsv and the phenotype folder say about people and their visits."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from bidsapp.errors import DataError, ElmwaveError, listed
from bidsapp.io.datasets import study_folders
from bidsapp.io.names import labels_in
from bidsapp.io.tables import Table, key, read_table
from bidsapp.phenotypes.identifiers import (
    PERSON_COLUMNS,
    VISIT_COLUMNS,
    VISIT_IN_NAME,
    is_by_roster,
    loose,
    people_of,
    visits_of,
)

_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F", "w": "F"}


class Visit(NamedTuple):
    """Where to look for what is known of someone at the time of their scan."""

    person: str
    session: str
    nearby: tuple[str, ...] = ()  # other sessions that may stand in, the nearest first


class Line(NamedTuple):
    """One row of a table."""

    table: Table
    row: int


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
    none is named. Of `participants_files` the first lists the people, and the others fill in, as `measures` do.
    `scanned` gives the session labels of the scans.
    """

    def __init__(
        self,
        bids_dir: Path,
        participants_files: Sequence[Path],
        folders: Collection[str],
        wanted: Sequence[str],
        measures: Sequence[Table] = (),
        scanned: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self.roots = study_folders(bids_dir)
        self.tables: list[Table] = []
        self.supplements: set[Table] = set()  # those that only fill in what the others lack
        self.unread: list[str] = []  # why a table of phenotype/ could not be used
        self._column_for = cache(self._fullest_column)
        self._scanned = cache(scanned)
        self.measures = measures
        self._rows: dict[Table, dict[str, list[tuple[int, str]]]] = {}
        self._people: dict[str, list[Line]] = {}
        self._visits: dict[str, dict[str, list[Line]]] = {}
        self._visit_labels: dict[str, dict[str, str]] = {}
        self._clinic_labels: dict[str, dict[str, str]] = {}

        own_tables = list(map(_read_people, participants_files))
        self.own_table = own_tables[0] if own_tables else None
        # A file of labels alone must not hide the sites, ages and sexes that the dataset knows.
        standard = self._first("participants.tsv")
        self.standard_table = _read_people(standard) if standard else None
        known = set(folders)  # someone without a folder is spelt as the dataset's own tables have them
        people = {}
        for table in sorted(filter(None, [self.standard_table, *measures, *own_tables]), key=is_by_roster):
            people[table] = people_of(table, known)
            known.update(filter(None, people[table]))

        if self.own_table:
            self._add_table(self.own_table, people[self.own_table])
        self._in_own_table = {*self._people, *self._visits}
        if self.standard_table:
            self._add_table(self.standard_table, people[self.standard_table])
        self.listed = self._in_own_table or {*self._people, *self._visits}
        for subject in sorted(wanted or folders):
            if path := self._first(f"sub-{subject}/sub-{subject}_sessions.tsv"):
                table = read_table(path, VISIT_COLUMNS)
                self._add_table(table, [subject] * len(table.rows))
        self.questionnaires = self._phenotype_folder()
        for table in [*own_tables[1:], *self.questionnaires, *measures]:
            self.supplements.add(table)
            self._add_table(table, people.get(table) or people_of(table, known))

    def _phenotype_folder(self) -> list[Table]:
        folder = self._first("phenotype")
        tables = []
        for path in sorted(folder.glob("[!.~]*")) if folder else []:
            if path.suffix.lower() in (".tsv", ".csv", ".xlsx"):
                try:
                    tables.append(_read_people(path))
                except ElmwaveError as error:  # most are questionnaires that the analysis does not need
                    self.unread.append(f"phenotype/{path.name} was not used: {error}")
        return tables

    def rows_of(self, table: Table) -> dict[str, list[tuple[int, str]]]:
        """By person, their rows of one table, each with its session."""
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

    def _add_table(self, table: Table, people: list[str]) -> None:
        """`people` has each row's label."""
        self.tables.append(table)
        self._rows[table] = {}
        sessions = visits_of(table, people, self._scanned, are_scans=table in self.measures)
        for row, (subject, session) in enumerate(zip(people, sessions)):
            if not subject:
                continue
            self._rows[table].setdefault(subject, []).append((row, session))
            if not session:
                self._people.setdefault(subject, []).append(Line(table, row))
                continue
            self._visits.setdefault(subject, {}).setdefault(loose(session), []).append(Line(table, row))
            self._clinic_labels.setdefault(subject, {}).setdefault(loose(session), session)
            if table not in self.supplements:
                self._visit_labels.setdefault(subject, {})[loose(session)] = session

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
        by_loose |= {loose(session): session for session in self.session_folders(subject)}
        return list(by_loose.values())

    def visit_labels(self, subject: str) -> list[str]:
        """The person's visits, as the tables spell them."""
        return list(self._visit_labels.get(subject, {}).values())

    def described_visits(self, subject: str) -> list[str]:
        """Those that any table has a row for, even one that only fills in."""
        return list(self._clinic_labels.get(subject, {}).values())

    def session_folders(self, subject: str) -> list[str]:
        """The person's sessions that have a folder in the input."""
        return [session for root in self.roots for session in labels_in(root / f"sub-{subject}", "ses")]

    def has_column(self, names: Sequence[str]) -> bool:
        """Whether any table has one of these columns."""
        return any(table.find(*names) for table in self.tables)

    def columns(self) -> str:
        """The names of the tables' columns, as a list for an error message."""
        names = dict.fromkeys(column for table in self.tables for column in table.columns)
        return listed([name for name in names if name not in ("", VISIT_IN_NAME)], 15)

    def cell(self, visit: Visit, variable: str, names: Sequence[str]) -> Cell | None:
        """The cell that gives `variable` at a visit, under one of the column `names`; None if there is none.

        A table that has the visit wins, then one that has a visit nearby, then one that has only the person.
        Among equals --participants-file wins, and the tables that only fill in are last.
        """
        subject = visit.person
        # A scan without a session takes all visits' rows, which must agree, unless it was placed among them.
        own = self.visit_lines(subject, visit.session) if visit.session or not visit.nearby else []
        nearby = [self.visit_lines(subject, session) for session in visit.nearby]
        personal = self.person_lines(subject)
        tables = dict.fromkeys(line.table for line in chain(own, *nearby, personal))
        remedy = "Keep only the row of the visit that was scanned, or name sessions in both the table and the scans."
        for table in sorted(tables, key=lambda table: table in self.supplements):
            column = self._column_for(table, tuple(names))
            if column is None:
                continue
            for lines in [[*own, *personal], *nearby]:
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
