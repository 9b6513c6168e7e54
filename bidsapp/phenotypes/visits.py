"""When a person's visits took place, and in what order."""

import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property

from dateutil import parser

from bidsapp.errors import DataError, UsageError, listed
from bidsapp.io.tables import Table, key
from bidsapp.phenotypes.identifiers import (
    BY_DATE,
    DATE_COLUMNS,
    DAY_COLUMNS,
    SCAN_DATE_COLUMNS,
    VISIT_COLUMNS,
    loose,
    visit_text,
)
from bidsapp.phenotypes.tables import Cell, Line, Phenotypes
from bidsapp.registry import MOST_DAYS_APART

DAYS_A_MONTH = 365.25 / 12
_DAYS_PER_UNIT = {"m": DAYS_A_MONTH, "month": DAYS_A_MONTH, "d": 1.0, "day": 1.0, "y": 365.25, "year": 365.25}
_SCREENING, _DAY_OF_SCREENING = ("sc", "scmri", "screening"), -1.0  # it comes shortly before the baseline
_EPOCH = datetime(1900, 1, 1)
# Labels, spelt loosely, that are no baseline even if the first visit is missing from the data.
_LATER_BY_TIME = re.compile(r"(m|month|y|year)[1-9]\d*")
_LATER_BY_NAME = re.compile(r"(?!d\d|day)[a-z]*([2-9]|1\d)|(fu|follow(up)?|post|retest)\d*")
_NUMERIC_DATE = re.compile(r"(\d\d?)([/-])(\d\d?)[/-]\d\d")


def _day_first_in(tables: Iterable[Table]) -> set[bool]:
    texts = []
    for table in tables:
        for column in table.find(*DATE_COLUMNS):
            texts += [row[column] for row in table.rows]
    answers = set()
    for match in filter(None, map(_NUMERIC_DATE.match, texts)):
        first, second = int(match[1]), int(match[3])
        if max(first, second) > 12:  # that one is no month
            answers.add(first > 12)
    return answers


def _days_in_label(session: str) -> float | None:
    """Since the baseline, by a label such as M012 or d0129."""
    if loose(session) in _SCREENING:
        return _DAY_OF_SCREENING
    label = re.fullmatch(r"(?P<unit>[a-z]+)(?P<count>\d+)", loose(session))
    if label and label["unit"] in _DAYS_PER_UNIT:
        return _DAYS_PER_UNIT[label["unit"]] * int(label["count"])
    return None


def _date_in_label(session: str) -> float | None:
    """In days since 1900, by a label such as 20110601."""
    with suppress(ValueError):
        if re.fullmatch(r"(19|20)\d{6}(\d{6})?", key(session)):
            return (datetime.strptime(key(session)[:8], "%Y%m%d") - _EPOCH).days
    return None


class Calendar:
    """Reads dates. Whether 01/02/2020 starts with the day is settled by all the study's dates together."""

    def __init__(self, phenotypes: Phenotypes) -> None:
        self._phenotypes = phenotypes

    @cached_property
    def _day_first(self) -> set[bool]:
        """Whether the day comes first, by each date that shows it. Two answers mean a mixed study."""
        supplements = self._phenotypes.supplements
        main = [table for table in self._phenotypes.tables if table not in supplements]
        return _day_first_in(main) or _day_first_in(supplements)

    def day(self, cell: Cell) -> float:
        """The cell's date, in days since 1900. One that is incomplete or ambiguous is refused."""
        text = cell.text
        day_first = bool(re.match(r"\d\d?\.", text))  # as in 31.01.2020
        if (match := _NUMERIC_DATE.match(text)) and int(match[1]) != int(match[3]):
            if len(self._day_first) != 1:
                raise DataError(f"{cell.where}: '{text}' may start with the day or the month. Write it as YYYY-MM-DD.")
            (day_first,) = self._day_first
        with suppress(ValueError, OverflowError):
            # Two different defaults show whether the text really gives the year, month and day.
            one = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True, dayfirst=day_first)
            other = parser.parse(text, default=datetime(2004, 5, 5), ignoretz=True, dayfirst=day_first)
            if one == other:
                return (one - _EPOCH).total_seconds() / 86400
        raise DataError(f"{cell.where}: '{text}' is not a date. Write it as YYYY-MM-DD, or as n/a.")


class Timeline:
    """One person's visits."""

    def __init__(self, phenotypes: Phenotypes, calendar: Calendar, subject: str) -> None:
        self._phenotypes = phenotypes
        self._calendar = calendar
        self._subject = subject
        # Two sessions are compared by the first clock that has both. A date in phenotype/ may be that of a
        # questionnaire, so it comes last.
        self._clocks = [cache(self._date), cache(self._days_since_baseline), cache(self._any_date)]

    def _lines(self, session: str) -> list[Line]:
        if session:
            return self._phenotypes.visit_lines(self._subject, session)
        return self._phenotypes.person_lines(self._subject)

    def _date(self, session: str) -> float | None:
        lines = [line for line in self._lines(session) if line.table not in self._phenotypes.questionnaires]
        lines.sort(key=lambda line: line.table not in self._phenotypes.measures)  # those date the scan itself
        cell = _first_cell(lines, DATE_COLUMNS if session else SCAN_DATE_COLUMNS)
        return self._calendar.day(cell) if cell else _date_in_label(session)

    def _any_date(self, session: str) -> float | None:
        if (date := self._date(session)) is not None or not session:
            return date
        cell = _first_cell(self._lines(session), DATE_COLUMNS)
        return self._calendar.day(cell) if cell else None

    def _days_since_baseline(self, session: str) -> float | None:
        if not session:
            return None
        lines = self._lines(session)
        if cell := _first_cell(lines, DAY_COLUMNS):
            return cell.number()
        other_labels = [cell.text for name in VISIT_COLUMNS if (cell := _first_cell(lines, [name]))]
        by_label = map(_days_in_label, [session, *other_labels])
        return next((days for days in by_label if days is not None), None)

    def _days(self, sessions: Collection[str]) -> list[float] | None:
        for clock in self._clocks:
            days = [day for day in map(clock, sessions) if day is not None]
            if len(days) == len(sessions):
                return days
        return None

    def days_from(self, first: str, second: str) -> float:
        """In whole days; negative if the second session was the earlier; NaN if unknown."""
        if loose(first) == loose(second):
            return 0.0
        days = self._days([first, second])
        return float(math.floor(days[1]) - math.floor(days[0])) if days else math.nan

    def days_between(self, first: str, second: str) -> float:
        """The days between two sessions, whichever came first; NaN if unknown."""
        return abs(self.days_from(first, second))

    @property
    def described(self) -> list[str]:
        """The visits that the tables have rows for."""
        return self._phenotypes.described_visits(self._subject)

    @property
    def has_session_folders(self) -> bool:
        """Whether the input holds scans of named sessions."""
        return bool(self._phenotypes.session_folders(self._subject))

    def nearby(self, session: str) -> list[str]:
        """The tables' other visits within the limit of days, the nearest first, and of two as near the earlier."""
        others = [visit for visit in self.described if loose(visit) != loose(session)]
        offsets = {visit: self.days_from(session, visit) for visit in others}
        are_unnamed = others and all(self._is_unnamed(visit) for visit in self.described)
        if session and are_unnamed and all(map(math.isnan, offsets.values())):
            return [""]  # all rows may then be meant, and must agree
        near = [visit for visit in others if abs(offsets[visit]) <= MOST_DAYS_APART]
        return sorted(near, key=lambda visit: (abs(offsets[visit]), offsets[visit]))

    def _is_unnamed(self, session: str) -> bool:
        return session.startswith(BY_DATE) or not _first_cell(self._lines(session), VISIT_COLUMNS)

    def is_dated(self, session: str) -> bool:
        """Whether a date is stated for it. For scans without a session, that is the person's scan date."""
        return self._date(session) is not None

    def may_follow(self, session: str, other: str) -> bool:
        """Whether `session` came after `other`, or nothing shows that it did not."""
        days = self.days_from(other, session)
        if not math.isnan(days):
            return days >= 1
        with suppress(UsageError):
            return self.earliest([session, other]) != session
        return True

    def earliest(self, sessions: Collection[str], remedy: str = "Choose with --session-label, or add") -> str:
        """The first of these sessions, by dates or else by labels. `remedy` starts the advice if neither tells."""
        sessions = sorted(sessions)
        if len(sessions) == 1:
            return sessions[0]
        labels = [loose(session) for session in sessions]
        numbers = [tuple(map(int, re.findall(r"\d+", label))) for label in labels]
        if days := self._days(sessions):
            _, _, first = min(zip(days, numbers, sessions))
            return first
        # Labels such as visit1 and visit2, which differ only in their numbers.
        forms = {re.sub(r"\d+", "0", label) for label in labels if label != "m0"}
        if len(forms) == 1 and all(numbers) and len(set(numbers)) == len(numbers):
            _, first = min(zip(numbers, sessions))
            return first
        if labels.count("m0") == 1:
            return sessions[labels.index("m0")]
        raise UsageError(
            f"Cannot tell which visit of sub-{self._subject} came first: {listed(sessions)}. "
            f"{remedy} acq_time to sub-{self._subject}_sessions.tsv."
        )

    def is_baseline(self, session: str, others: Collection[str]) -> bool:
        """Whether `session` is the person's first visit, among `others` and those that the input shows."""
        day = re.fullmatch(r"(?:d|day)(\d+)", loose(session))
        if _LATER_BY_TIME.fullmatch(loose(session)) or (day and int(day[1]) > MOST_DAYS_APART):
            return False
        if not session and not self.is_dated(session):
            return True
        if any(self.days_from(visit, session) > MOST_DAYS_APART for visit in self.described):
            return False
        named_baseline = [visit for visit in self.described if loose(visit) == "m0"]
        is_near_it = any(self.days_between(visit, session) <= MOST_DAYS_APART for visit in named_baseline)
        if not session or loose(session) == "m0" or is_near_it:  # as ADNI's screening scan v02 is
            return True
        if _LATER_BY_NAME.fullmatch(loose(session)):
            return False
        labels = [*self._phenotypes.sessions(self._subject), *others, session]
        known = {loose(label): label for label in labels if label}
        remedy = "That decides which one the baseline diagnosis labels. Add"
        return self.earliest(known.values(), remedy) == session or self._is_near_the_first(session, known.values())

    def _is_near_the_first(self, session: str, known: Collection[str]) -> bool:
        """As a scan is that follows the first visit to the clinic by a few weeks."""
        return self.days_between(self.earliest(known), session) <= MOST_DAYS_APART


def _first_cell(lines: list[Line], names: Iterable[str]) -> Cell | None:
    """The first with a value, by the order of `names`."""
    for name in names:
        for line in lines:
            for column in line.table.find(name):
                if visit_text(line.table, line.row, column):
                    return Cell(*line, column)
    return None
