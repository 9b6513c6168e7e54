"""Whose a table's row is, and of which visit, however the study spells that."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from bidsapp.io.tables import Table, key

PERSON_COLUMNS = (
    "participant_id",
    "subject_id",
    "participant",
    "subject",
    "sub_id",
    "sub",
    "ptid",
    "oasisid",
    "id",
    "rid",
)
VISIT_IN_NAME = "visit in the scan's name"  # a column that is added to tables of measures
VISIT_COLUMNS = ("session_id", "session", "ses", "viscode2", "viscode", "visit", VISIT_IN_NAME)
SCAN_DATE_COLUMNS = ("acq_time", "scan_date", "mri_date")
DATE_COLUMNS = (*SCAN_DATE_COLUMNS, "examination_date", "examdate", "visit_date", "date")
DAY_COLUMNS = ("days_to_visit", "days_from_baseline", "days_since_baseline", "mr_delay")  # since the first visit
BASELINE_WORDS = ("bl", "baseline", "base")
BY_DATE = "on "  # starts the label of a visit that is known only by its date

_ADNI_PERSON = re.compile(r"(?:adni)?(?P<site>\d{3})s(?P<roster>\d{4,5})")
_OASIS_SCAN = re.compile(r"(?P<person>OAS[12]_\d{4})_(?P<visit>MR\d)", re.IGNORECASE)


def loose(label: str) -> str:
    """A label as a spreadsheet may leave it: in any case, and without punctuation or leading zeros.

    Clinica writes ADNI's 002_S_0295 as ADNI002S0295, and OASIS's OAS1_0001 as OASIS10001.
    """
    if label.startswith(BY_DATE):
        return label
    if key(label) in BASELINE_WORDS:
        return "m0"
    return re.sub(r"^adni|(?<=^oas)is|(?<!\d)0+(?=\d)", "", key(label))


def session_id(session: str) -> str | None:
    """As the output's tables have it. A visit that is known only by its date has none."""
    return f"ses-{session}" if session and not session.startswith(BY_DATE) else None


def _bare(label: str, entity: str) -> str:
    return re.sub(f"^{entity}[-_]", "", label, flags=re.IGNORECASE)


def adni_site(label: str) -> str:
    """The site that an identifier of ADNI starts with; empty for any other."""
    match = _ADNI_PERSON.fullmatch(key(label))
    return match["site"] if match else ""


def is_adnis(table: Table) -> bool:
    """Whether the table has the columns of one of ADNI's own."""
    return bool(table.find("ptid", "rid") and table.find("viscode", "viscode2", "dx_bl"))


def is_by_roster(table: Table) -> bool:
    """Whether it names people by ADNI's roster number alone, which ends their full identifiers."""
    return key(table.columns[table.find(*PERSON_COLUMNS)[0]]) == "rid"


def visit_text(table: Table, row: int, column: int) -> str:
    """A visit's label, day or date; empty if it is missing, as ADNI's -1 and -4 are."""
    text = table.text(row, column) or ""
    return "" if text in ("-1", "-4") and is_adnis(table) else text


def _identifiers(table: Table) -> list[str]:
    column = table.find(*PERSON_COLUMNS)[0]
    return [_bare(table.text(row, column) or "", "sub") for row in range(len(table.rows))]


def people_of(table: Table, known: Collection[str]) -> list[str]:
    """Each row's participant label, spelt as among the `known` if it is one of theirs; empty for a row without one."""
    labels = _identifiers(table)
    spelt_loosely = set(map(loose, known))
    for row, label in enumerate(labels):
        if (scan := _OASIS_SCAN.fullmatch(label)) and loose(label) not in spelt_loosely:
            labels[row] = scan["person"].replace("_", "")
    if is_by_roster(table):
        matches = {label: _ADNI_PERSON.fullmatch(key(label)) for label in known}
        by_roster = {loose(match["roster"]): label for label, match in matches.items() if match}
        labels = [by_roster.get(loose(label), label) for label in labels]

    # A row goes to a label that is spelt otherwise only if these two alone share the loose spelling.
    spellings = Counter(map(loose, {*known, *labels}))
    by_loose = {loose(label): label for label in set(known) - set(labels) if spellings[loose(label)] == 2}
    return [label if label in known or not label else by_loose.get(loose(label), label) for label in labels]


def visits_of(
    table: Table, people: list[str], scanned: Callable[[], Iterable[str]], *, are_scans: bool = False
) -> list[str]:
    """Each row's session label; empty for a row that describes the person. `scanned` gives the scans' labels.

    If the rows `are_scans`, as in a table of measures, even a person's only row belongs to its date.
    """
    named = list(filter(table.is_filled, table.find(*VISIT_COLUMNS)))
    scan_names = table.find("mri_id")  # OASIS-2 numbers its visits 1, 2 and its scans MR1, MR2
    if len(named) > 1 or scan_names:  # or as ADNI's v03 beside its bl
        of_scans = set(map(loose, scanned()))
        matches = {own: sum(loose(_bare(cells[own], "ses")) in of_scans for cells in table.rows) for own in named}
        named.sort(key=lambda column: -matches[column])
        if any(matches.values()):
            scan_names = []
    has_several_rows = len(set(people)) < len(people)
    days = table.find(*DAY_COLUMNS)
    dates = table.find(*DATE_COLUMNS) if has_several_rows or are_scans else []
    identifiers = _identifiers(table) if table.find(*PERSON_COLUMNS) else [""] * len(people)

    def visit(row: int) -> str:
        if scan := _OASIS_SCAN.fullmatch(_first_text(table, row, scan_names)):
            return scan["visit"]
        if stated := _first_text(table, row, named):
            return _bare(stated, "ses")
        if _first_text(table, row, days[:1]):
            return f"d{max(table.number(row, days[0]), 0):04.0f}"
        if date := _first_text(table, row, dates):
            return BY_DATE + date
        scan = _OASIS_SCAN.fullmatch(identifiers[row])
        is_repeat = scan and scan["visit"].upper() != "MR1" and loose(people[row]) == loose(scan["person"])
        return scan["visit"] if scan and is_repeat else ""

    return [visit(row) for row in range(len(table.rows))]


def _first_text(table: Table, row: int, columns: list[int]) -> str:
    return next(filter(None, (visit_text(table, row, column) for column in columns)), "")
