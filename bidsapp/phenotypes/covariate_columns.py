"""One covariate's values, from whichever of the study's tables has them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import DataError, listed
from bidsapp.io.names import natural_order
from bidsapp.io.tables import key
from bidsapp.phenotypes.covariates import APOE4, DECLARED, Covariate, Kind, Role
from bidsapp.phenotypes.tables import Cell, ConflictingCells, Phenotypes, Visit, category

NUMBER = re.compile(r"[-+−>≥]?[\d.,'’ ]*\d\.?([eE][-+]?\d+)?\+?")
_UNKNOWN_CATEGORIES = {"UNKNOWN", "UNK", "MISSING", "NOT KNOWN", "NOT REPORTED", "NOT AVAILABLE", "999", "9999"}
_MISSING_CODES = (-1, -4, -9, -88, -99, -999, -9999, 99, 888, 999, 8888, 9999, 99999)
_MOST_CODES = 10
_CARRIER = dict.fromkeys(["yes", "true", "carrier", "positive", "+"], 1.0)
_CARRIER |= dict.fromkeys(["no", "false", "non-carrier", "noncarrier", "negative"], 0.0)


@dataclass(frozen=True)
class Reading:
    """A covariate as one source gives it."""

    values: pd.Series  # one a person: floats or a categorical; NaN if unknown
    source: str
    columns: frozenset[str] = frozenset()  # the keys of those that gave it
    problems: dict[str, str] = field(default_factory=dict)  # by person: why a value that is there counts as missing

    @property
    def kind(self) -> Kind:
        """Whether the values are categories or quantities."""
        return Kind.CATEGORY if self.values.dtype == "category" else Kind.QUANTITY


def declared_name(column: str) -> str | None:
    """The covariate that a column's name stands for."""
    for covariate in DECLARED.values():
        if key(column) in map(key, covariate.columns):
            return covariate.name
    return None


def categorical(texts: Sequence[str]) -> pd.Series:
    """An empty text is unknown. Categories are in natural order, so that 1, 2, …, 10 sort as a, b, …, j do."""
    categories = sorted(set(texts) - {""}, key=lambda text: (natural_order(text), text))
    return pd.Series(pd.Categorical([text or None for text in texts], categories=categories))


def read_covariate(phenotypes: Phenotypes, covariate: Covariate, visits: Sequence[Visit]) -> Reading:
    """The values at `visits`. Impossible ones count as missing, and a word among a confound's numbers is refused."""
    cells, problems = _find_cells(phenotypes, covariate, visits)
    kind = covariate.kind or _kind_of(list(cells.values()))
    people = [visit.person for visit in visits]
    if kind == Kind.CATEGORY:
        values = _categories(covariate, cells, people)
    else:
        cells = cells if covariate.name == APOE4 else _without_namesakes(phenotypes, cells)
        numbers = pd.Series({person: _number(covariate, cell) for person, cell in cells.items()}, dtype=float)
        values = possible_numbers(covariate, numbers).reindex(people).reset_index(drop=True)

    for person, is_unknown in zip(people, values.isna()):
        if is_unknown and person in cells:
            cell = cells[person]
            problems[person] = f"'{cell.text[:40]}' ({_table_name(cell)}, line {cell.line}) is no possible value"
    sources = dict.fromkeys(f"column {cell.heading} of {_table_name(cell)}" for cell in cells.values())
    source = listed(sources, 4) if sources else "a table with several rows a person"
    return Reading(values, source, frozenset(key(cell.heading) for cell in cells.values()), problems)


def _categories(covariate: Covariate, cells: dict[str, Cell], people: list[str]) -> pd.Series:
    texts = {person: category(covariate.name, cell.text) for person, cell in cells.items()}
    is_contrast_coded = set(texts.values()) == {"-1", "1"}  # then -1 is no code for a missing value
    if not is_contrast_coded:
        texts = {person: text for person, text in texts.items() if _is_possible_category(covariate, text)}
    return categorical([texts.get(person, "") for person in people])


def _table_name(cell: Cell) -> str:
    path = cell.table.path
    if path.parent.name == "phenotype":
        return f"phenotype/{path.name}"
    return re.sub("^sub-[^_]+_", "sub-*_", path.name)


def _find_cells(
    phenotypes: Phenotypes, covariate: Covariate, visits: Sequence[Visit]
) -> tuple[dict[str, Cell], dict[str, str]]:
    """By person, their cell; and the problem of those whose rows disagree."""
    cells: dict[str, Cell] = {}
    problems: dict[str, str] = {}
    if not phenotypes.has_column(covariate.columns):
        return cells, problems
    for visit in visits:
        person = visit.person
        at_any_visit = [Visit(person, "")] if covariate.lasting and visit.session else []
        for asked in [visit, *at_any_visit]:
            try:
                cell = phenotypes.cell(asked, covariate.name, covariate.columns)
            except ConflictingCells as conflict:
                is_slip = asked == visit and conflict.cell.table not in phenotypes.supplements
                if is_slip and covariate.role != Role.DESCRIPTIVE:
                    raise
                problems[person] = f"{_table_name(conflict.cell)} has several values, and none for the scanned visit"
                break
            if cell:
                cells[person] = cell
                break
    return cells, problems


def _without_namesakes(phenotypes: Phenotypes, cells: dict[str, Cell]) -> dict[str, Cell]:
    """A questionnaire's column that holds no number is no quantity, though it be called TR."""
    with_numbers = {cell.table for cell in cells.values() if NUMBER.fullmatch(cell.text)}
    namesakes = phenotypes.supplements - with_numbers
    return {person: cell for person, cell in cells.items() if cell.table not in namesakes}


def _kind_of(cells: list[Cell]) -> Kind:
    """Words are categories, and so are whole numbers that look like codes for them."""
    numeric = [cell for cell in cells if NUMBER.fullmatch(cell.text)]
    if 2 * len(numeric) <= len(cells):
        return Kind.CATEGORY
    numbers = [cell.number() for cell in cells]  # refuses a word among the numbers, with its line
    distinct = np.setdiff1d(numbers, _MISSING_CODES)
    has_fractions = (distinct % 1).any()
    seldom_repeats = 2 * len(distinct) > len(cells)
    if not len(distinct) or has_fractions or seldom_repeats:
        return Kind.QUANTITY
    counts_up = distinct[0] % 100 in (0, 1) and (np.diff(distinct) == 1).all()  # as 1, 2, … or 101, 102, …
    return Kind.CATEGORY if len(distinct) <= _MOST_CODES or counts_up else Kind.QUANTITY


def _is_possible_category(covariate: Covariate, text: str) -> bool:
    if re.fullmatch(r"-?\d+", text):
        return covariate.valid[0] <= int(text) <= covariate.valid[1]
    return text not in _UNKNOWN_CATEGORIES


def _e4_alleles(text: str) -> float:
    """From a count, a genotype such as 34 or E3/E4, or a word for being a carrier."""
    if genotype := re.fullmatch(r"\D*([234])\D*([234])(\.0)?", text):
        return float([genotype[1], genotype[2]].count("4"))
    if re.fullmatch(r"[012]([.,]0+)?", text):
        return float(text[0])
    return _CARRIER.get(text.casefold(), np.nan)


def _number(covariate: Covariate, cell: Cell) -> float:
    if covariate.name == APOE4:
        return _e4_alleles(cell.text)
    try:
        return cell.number()
    except DataError:
        if covariate.role == Role.DESCRIPTIVE:  # it feeds only the table of people, so it must not stop the run
            return np.nan
        raise


def possible_numbers(covariate: Covariate, numbers: pd.Series) -> pd.Series:
    """In the declared unit, with NaN for what cannot be."""
    if np.isinf(covariate.valid).all():
        return numbers.mask(are_missing_codes(numbers.to_numpy()))
    # Codes for "missing" must not choose the unit: 999 is an age in months.
    ordinary = numbers[~numbers.isin(_MISSING_CODES)]
    converted = numbers
    for factor in (1, *covariate.other_units):
        share_in_range = (ordinary * factor).between(*covariate.valid).mean()
        if share_in_range > 0.5:
            converted = numbers * factor
            break
    return converted.where(converted.between(*covariate.valid))


def are_missing_codes(numbers: Array) -> Array:
    """Without a declared range: the customary codes, where they lie far from the column's other values."""
    is_code = np.isin(numbers, _MISSING_CODES)
    others = numbers[~is_code]
    if len(np.unique(others)) < 3:
        return np.zeros(len(numbers), bool)
    lowest = 0 if others.min() >= 0 else others.min() - np.ptp(others)
    highest = others.max() + np.ptp(others)
    return is_code & ((numbers < lowest) | (numbers > highest))
