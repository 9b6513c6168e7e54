"""Which column holds the diagnosis, what its words mean, and which contrasts they give."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

from bidsapp.errors import DataError, ElmwaveError, MissingInputError, UsageError, listed
from bidsapp.io.tables import Table, key
from bidsapp.phenotypes.levels import read_levels
from bidsapp.phenotypes.tables import Cell, Line, Phenotypes, agreed, category

_COLUMNS = ("diagnosis", "dx", "group", "dx_group", "diagnosis_group", "research_group", "label", "class")
_BASELINE_COLUMNS = ("diagnosis_bl", "dx_bl", "baseline_diagnosis", "diagnosis_baseline", "diagnosis_sc")
LABEL_COLUMNS = (*_COLUMNS, *_BASELINE_COLUMNS)
CONTROLS = "HC"
# From most to least impaired, each with its other spellings.
_KNOWN = {
    "AD": ["alzheimer", "alzheimers", "alzheimersdisease", "alzheimerdisease"],
    "DEMENTIA": ["demented"],
    "PMCI": [],
    "LMCI": ["latemci"],
    "MCI": ["mildcognitiveimpairment"],
    "SMCI": [],
    "EMCI": ["earlymci"],
    "SMC": [],
    "SCD": [],
    CONTROLS: [
        *("cn", "nc", "control", "controls", "ctrl", "ctl", "healthy", "healthycontrol", "healthycontrols"),
        *("normal", "normalcontrol", "cognitivelynormal", "nondemented"),
    ],
}
_SPELLINGS = {spelling: name for name, others in _KNOWN.items() for spelling in [name.lower(), *others]}
_OTHER_CONDITIONS = {"ASD", "ADHD", "PD", "FTD", "VAD", "VD", "HD", "MDD", "BD", "AMCI", "SCI", "DLB", "LBD"}
_RARE = 5
# Words of a level's description that do not change which diagnosis it is.
_FILLER = re.compile(r"\b(group|patients?|subjects?|participants?|people|individuals?|with|probable)\b", re.IGNORECASE)
_SOUNDS_HEALTHY = re.compile(r"control|health|normal|unimpaired|volunteer|\b(no|non|not|without)\b", re.IGNORECASE)

ContrastClasses = tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]  # names, and the diagnoses in each


def canonical(text: str) -> str:
    """One spelling for a diagnosis: CN and "healthy control" give HC, and an unknown word is put in capitals."""
    # A sign is part of a label such as AD+ or MCI-, so only spaces, dots and apostrophes are passed over.
    spelling = re.sub(r"[\s_.'’]|(?<=\w)-(?=\w)", "", text.casefold())
    return _SPELLINGS.get(spelling, " ".join(text.split()).upper())


def is_known_diagnosis(text: str) -> bool:
    """Whether the text is one of the usual spellings of a diagnosis."""
    return canonical(text) in _KNOWN


def _described_diagnosis(description: str) -> str | None:
    """The known diagnosis in a text such as "Alzheimer's disease (AD) group", if it says that and nothing else."""
    parts = [_FILLER.sub("", part).strip() for part in re.split(r"[()]", description)]
    meanings = {canonical(part) for part in parts if part}
    if len(meanings) == 1 and meanings <= _KNOWN.keys() | _OTHER_CONDITIONS:
        return meanings.pop()
    return "PATIENT" if key(description) in ("patient", "patients") else None


def _is_code(label: str) -> bool:
    """A label such as 2 or A, which says nothing by itself."""
    return len(label) == 1 or not re.search(r"[^\W\d]", label)


def _labels_in_column(table: Table, column: int) -> tuple[str, ...]:
    return tuple(canonical(table.text(row, column) or "") for row in range(len(table.rows)))


def labels_in_contrasts(contrasts: Iterable[str]) -> set[str]:
    """Every label that the values of --contrast may name. A plus sign may join two labels, or be part of one."""
    labels = []
    for contrast in contrasts:
        for side in contrast.split(":"):
            labels += [side, *side.split("+")]
    return {canonical(label) for label in labels}


class _LabelColumns(NamedTuple):
    any_visit: int | None
    first_visit: int | None


class Diagnoses:
    """A code becomes the diagnosis that the table's sidecar gives it, unless it is among the labels `asked_for`."""

    def __init__(self, phenotypes: Phenotypes, label_column: str | None, asked_for: Iterable[str] = ()) -> None:
        self._phenotypes = phenotypes
        self._named = label_column
        self._asked_for = set(asked_for)
        self._columns = cache(self._find_columns)
        self._levels = cache(self._read_levels)
        self._unread_sidecar = ""  # why one could not be used
        self.origins: dict[str, Cell] = {}  # where each diagnosis was first met
        self.overridden: set[tuple[str, str]] = set()  # people and visits on which the tables disagree

    @property
    def found(self) -> bool:
        """Whether any table has a column of diagnoses."""
        return any(column is not None for table in self._phenotypes.tables for column in self._columns(table))

    def require(self) -> None:
        """Refuse a study without a table, or without a column of diagnoses."""
        if not self._phenotypes.tables:
            raise MissingInputError(
                f"{self._phenotypes.roots[0]} has no participants.tsv. Name the diagnoses with --participants-file."
            )
        if not self.found:
            missing = f"column '{self._named}'" if self._named else f"diagnosis column ({listed(_COLUMNS[:3])}, …)"
            error_class = UsageError if self._named else DataError
            raise error_class(
                f"{self._phenotypes.tables[0].path} has no {missing}. Its columns are {self._phenotypes.columns()}. "
                "Name one with --label-column."
            )

    def _find_columns(self, table: Table) -> _LabelColumns:
        """The column that labels any visit, and the one that labels only the first."""
        names = [self._named] if self._named else LABEL_COLUMNS
        if not table.find(*names) or self._phenotypes.is_replaced(table, names):
            return _LabelColumns(None, None)
        if table in self._phenotypes.supplements and self._phenotypes.main_tables_have(names):
            return _LabelColumns(None, None)
        if not self._named:
            general = table.find(*_COLUMNS)
            baseline = table.find(*_BASELINE_COLUMNS)
        elif re.search(r"(?i)baseline|[\W_](bl|sc)$", self._named):
            general = []
            baseline = table.find(self._named)
        else:
            general = table.find(self._named)
            baseline = []
        general = [column for column in general if table.is_filled(column)]
        if len({_labels_in_column(table, column) for column in general}) > 1:
            raise DataError(
                f"{table.path} has several columns that could hold the diagnosis: "
                f"{listed(table.columns[column] for column in general)}. Name one with --label-column."
            )
        return _LabelColumns(next(iter(general), None), next(iter(baseline), None))

    def _read_levels(self, table: Table, column: int) -> dict[str, str]:
        try:
            return read_levels(table, column)
        except ElmwaveError as error:  # it matters only if the codes are left unclear
            self._unread_sidecar = f" {error}"
            return {}

    def _description(self, cell: Cell) -> str:
        return self._levels(cell.table, cell.column).get(category("", cell.text), "")

    def _label(self, cell: Cell) -> str:
        label = canonical(cell.text)
        if not label or label in _KNOWN or label in self._asked_for:
            return label
        meaning = _described_diagnosis(self._description(cell))
        # A word keeps its name, as aMCI may be described as MCI; but controls must be known for what they are.
        is_code = _is_code(label) or re.fullmatch(r"(G|GRP|GROUP)[ _-]?\w", label)
        return meaning if meaning and (is_code or meaning == CONTROLS) else label

    @cached_property
    def _vocabulary(self) -> set[str]:
        lines = []
        for table in self._phenotypes.tables:
            lines += [Line(table, row) for row in range(len(table.rows))]
        return {self._label(cell) for cell in self._cells(lines)} - {""}

    def _cells(self, lines: Sequence[Line], *, baseline: bool = False) -> list[Cell]:
        cells = []
        for line in lines:
            columns = self._columns(line.table)
            column = columns.first_visit if baseline else columns.any_visit
            if column is not None:
                cells.append(Cell(line.table, line.row, column))
        return cells

    def of(self, subject: str, session: str, is_baseline: Callable[[], bool]) -> str:
        """The diagnosis at one visit, or an empty string.

        The visit's own row wins, then the person's, then a baseline column. `is_baseline` is called only for the last,
        because it can fail where the order of visits is unknown.
        """
        remedy = "Correct the table, or give each visit's diagnosis in sessions.tsv or under a session_id column."

        def agreed_cell(lines: Sequence[Line], baseline: bool = False) -> Cell | None:
            return agreed(self._cells(lines, baseline=baseline), canonical, f"diagnoses (sub-{subject})", remedy)

        person_lines = self._phenotypes.person_lines(subject)
        visit_lines = self._phenotypes.visit_lines(subject, session)
        visit_cells = []
        for table in dict.fromkeys(line.table for line in visit_lines):  # --participants-file comes first
            if found := agreed_cell([line for line in visit_lines if line.table is table]):
                visit_cells.append(found)
        person_cell = agreed_cell(person_lines)
        if len({self._label(stated) for stated in [*visit_cells, person_cell] if stated}) > 1:
            self.overridden.add((subject, session))

        cell = visit_cells[0] if visit_cells else None
        if cell is None and person_cell:
            # Where visits say otherwise, nobody can tell which visit the person's own row describes.
            at_other_visits = set(map(self._label, self._cells(self._phenotypes.visit_lines(subject, ""))))
            if at_other_visits <= {"", self._label(person_cell)}:
                cell = person_cell
        if cell is None and (first := agreed_cell([*person_lines, *visit_lines], baseline=True)):
            # ADNI's baseline column says AD and LMCI where its visits say Dementia and MCI.
            fits = not self._vocabulary or self._label(first) in self._vocabulary
            cell = first if fits and is_baseline() else None
        if cell is None:
            return ""
        self.origins.setdefault(self._label(cell), cell)
        return self._label(cell)

    def _check_spelling(self, counts: Counter[str]) -> None:
        """Refuse a rare word that is one slip away from a known or a common one."""
        for label in sorted(counts.keys() - _KNOWN.keys() - _OTHER_CONDITIONS):
            common = {name.lower(): name for name in counts if counts[name] > counts[label]}
            rivals = {spelling: name for spelling, name in (_SPELLINGS | common).items() if name in counts}
            near = [spelling for spelling in rivals if sorted(spelling) == sorted(key(label))]
            near += difflib.get_close_matches(key(label), rivals, 1, 0.66)
            if near and counts[label] < _RARE and len(label) > 1:
                raise DataError(
                    f"{self.origins[label].where}: is '{self.origins[label].text}' a misspelling of {rivals[near[0]]}? "
                    "Correct it, or name the classes with --contrast, which leaves all others out."
                )

    def default_contrasts(self, counts: Counter[str]) -> list[ContrastClasses]:
        """Every pair of the diagnoses present, the more impaired one first."""
        where = next(iter(self.origins.values())).table.path
        found = listed(f"{name} ({counts[name]})" for name in sorted(counts))
        if len(counts) < 2:
            raise DataError(f"{where} gives only one class to the people with features: {found}. Two are needed.")
        self._check_spelling(counts)
        unknown = sorted(counts.keys() - _KNOWN.keys())
        if any(map(_is_code, unknown)) or (unknown and CONTROLS not in counts):
            described = listed(self._with_description(name, counts[name]) for name in sorted(counts))
            raise DataError(
                f"{where} has diagnoses whose meaning is unclear: {described}. Say which to tell apart, the patients "
                f"first, as in --contrast {self._example(counts)}.{self._unread_sidecar}"
            )
        order = [name for name in _KNOWN if name in counts and name != CONTROLS] + unknown
        if CONTROLS in counts:
            order.append(CONTROLS)
        return [((first, second), ((first,), (second,))) for first, second in combinations(order, 2)]

    def _with_description(self, label: str, count: int) -> str:
        description = "" if label in _KNOWN else self._description(self.origins[label])
        return f"{label} = '{description[:60]}' ({count})" if description else f"{label} ({count})"

    def _example(self, counts: Counter[str]) -> str:
        """A contrast whose order is sure, or else only its form."""
        known = [name for name in _KNOWN if name in counts]
        if len(known) > 1:
            return f"{known[0]}:{known[-1]}"
        if known == [CONTROLS] and len(counts) == 2:
            (other,) = counts.keys() - {CONTROLS}
            description = self._description(self.origins[other])
            if description and not _SOUNDS_HEALTHY.search(description):
                return f"{other}:{CONTROLS}"
        return "PATIENTS:CONTROLS, with these labels in place of the two words"


def parse_contrast(text: str, present: Counter[str]) -> ContrastClasses:
    """The classes of `AD:HC`, `AD:MCI:HC` or `EMCI+LMCI:CN`. `present` counts the people by diagnosis."""
    sides = [side.strip() for side in text.split(":")]
    members = tuple(_diagnoses_of_class(side, present) for side in sides)
    named = [name for side in members for name in side]
    if len(sides) < 2 or "" in named or len(set(named)) < len(named):
        raise UsageError(f"--contrast {text} must name two or more different classes, as in AD:HC or EMCI+LMCI:CN.")
    return tuple(side.upper() for side in sides), members


def _diagnoses_of_class(side: str, present: Counter[str]) -> tuple[str, ...]:
    """A plus sign joins diagnoses, unless it is part of one that is present, as in MCI+."""
    if canonical(side) in present:
        return (canonical(side),)
    return tuple(map(canonical, side.split("+")))
