"""Finding each covariate: in the participant level's measures, the scans' sidecars or the tables."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.errors import UsageError
from bidsapp.group.acquisition import SIDECARS, Acquisition, read_acquisitions
from bidsapp.group.covariates import Covariates
from bidsapp.group.people import Inclusion, Participant
from bidsapp.group.scanners import read_scanners
from bidsapp.io.head_sizes import HeadSizeSource
from bidsapp.io.tables import key
from bidsapp.phenotypes.covariate_columns import Reading, categorical, declared_name, read_covariate
from bidsapp.phenotypes.covariates import (
    COLUMN_ALONE,
    DECLARED,
    Covariate,
    Kind,
    Role,
    is_cognitive_score,
    role_of,
)
from bidsapp.phenotypes.diagnoses import LABEL_COLUMNS
from bidsapp.phenotypes.identifiers import adni_site
from bidsapp.registry import FMRI
from bidsapp.settings import GroupSettings

_MEASURED = "measured by the participant level"


@dataclass(frozen=True)
class CovariateOptions:
    """The options that say where covariates are, and which are removed from the features."""

    bids_dir: Path
    output_dir: Path
    label_column: str | None
    site_column: str | None
    confounds: tuple[str, ...]

    @classmethod
    def of(cls, settings: GroupSettings) -> "CovariateOptions":
        """Refuses a column that would carry a test person's diagnosis into their features."""
        for column in settings.confounds:
            _refuse_diagnosis("--confounds", column, settings.label_column)
        if settings.site_column:
            _refuse_diagnosis("--site-column", settings.site_column, settings.label_column)
        return cls(
            settings.bids_dir, settings.output_dir, settings.label_column, settings.site_column, settings.confounds
        )


def is_diagnosis_column(column: str, label_column: str | None) -> bool:
    """Whether the column holds the label, under any of its names."""
    labels = {declared_name(name) or key(name) for name in [*LABEL_COLUMNS, label_column] if name}
    return (declared_name(column) or key(column)) in labels


def _refuse_diagnosis(option: str, column: str, label_column: str | None) -> None:
    if is_diagnosis_column(column, label_column):
        raise UsageError(f"'{column}' is the diagnosis. As a confound or site it would leak each test person's label.")
    if is_cognitive_score(column):
        raise UsageError(f"{option} {column}: a cognitive score would carry the diagnosis into the features.")


def read_covariates(
    inclusion: Inclusion,
    options: CovariateOptions,
    head_size: HeadSizeSource,
    of_model: Mapping[str, Kind] | None = None,
) -> Covariates:
    """The declared covariates, and those that --confounds names or that a saved model was trained with.

    `head_size` is the cohort's kind of head size. No other measured kind is read.
    """
    people, phenotypes = inclusion.people, inclusion.phenotypes
    of_model = of_model or {}
    visits = [person.visit for person in people]
    acquisitions = read_acquisitions(people, options.bids_dir, options.output_dir)
    from_scans = _from_scans(people, acquisitions, head_size)
    asked_for = {*of_model, *filter(None, map(declared_name, options.confounds))}

    readings: dict[str, Reading] = {}
    declared = _declared_for(inclusion, options, asked_for)
    for name, covariate in declared.items():
        covariate = replace(covariate, kind=of_model.get(name, covariate.kind))
        scans = from_scans.get(name)
        if name == "scanner":
            readings[name] = read_scanners(phenotypes, covariate, visits, acquisitions)
        elif scans and scans.source == _MEASURED and _stands(scans, covariate, people, is_named=name in asked_for):
            readings[name] = scans
        else:
            in_tables = read_covariate(phenotypes, covariate, visits)
            knows_more = scans and scans.values.count() > in_tables.values.count()
            is_chosen = name == "site" and options.site_column
            readings[name] = scans if scans and knows_more and not is_chosen else in_tables

    removed = [_name_for(column, readings, inclusion, options) for column in options.confounds]
    removed = list(dict.fromkeys([*removed, *of_model]))
    for name in removed:
        if name not in readings:
            readings[name] = read_covariate(phenotypes, _undeclared(name, of_model.get(name)), visits)

    labels = [person.label for person in people]
    found = {}
    for name, reading in readings.items():
        if reading.values.count() or reading.problems:
            found[name] = replace(reading, values=reading.values.set_axis(labels))
    roles_in_use = {Role.CONFOUND}
    if any(FMRI in person.scans for person in people):
        roles_in_use.add(Role.FMRI_CONFOUND)
    not_found = [name for name in declared if name not in found and role_of(name) in roles_in_use]
    return Covariates(found, not_found, tuple(removed))


def _declared_for(inclusion: Inclusion, options: CovariateOptions, asked_for: set[str]) -> dict[str, Covariate]:
    """The declaration, as this run's options change it."""
    declared = dict(DECLARED)
    if column := options.site_column:
        if not inclusion.phenotypes.has_column([column]):
            raise UsageError(f"--site-column {column}: no such column. There are {inclusion.phenotypes.columns()}.")
        declared["site"] = replace(declared["site"], columns=(column,))
    if options.label_column:
        declared.pop(declared_name(options.label_column) or "", None)
    if not any(person.diagnosis for person in inclusion.people):  # predictions need only what the model removes
        declared = {
            name: covariate for name, covariate in declared.items() if name in (*asked_for, "site", "head_size")
        }
    for name in asked_for & declared.keys():
        if declared[name].role == Role.DESCRIPTIVE:
            declared[name] = replace(declared[name], role=Role.CONFOUND)
    return declared


def _name_for(column: str, readings: Mapping[str, Reading], inclusion: Inclusion, options: CovariateOptions) -> str:
    """The covariate that a value of --confounds means: a declared one, or else just that column."""
    own_name = re.sub(r"\W+", "_", column.lower()).strip("_")
    name = "site" if key(column) == key(options.site_column or "") else declared_name(column)
    if name is None:
        return own_name
    if not inclusion.phenotypes.has_column([column]):
        return name
    if name == "scanner":  # joined from several sources, which another cohort may lack
        return own_name + COLUMN_ALONE if own_name == name else own_name
    return name if key(column) in (key(name), *readings[name].columns) else own_name


def _undeclared(name: str, kind: Kind | None) -> Covariate:
    column = name.removesuffix(COLUMN_ALONE)
    if kind is None and declared_name(column) == "scanner":
        kind = Kind.CATEGORY
    return Covariate(name, kind, Role.CONFOUND, (name, column))


def _stands(measured: Reading, covariate: Covariate, people: Sequence[Participant], *, is_named: bool) -> bool:
    """Whether elmwave's own measure is used, whatever a table says."""
    known = measured.values.notna().to_numpy()
    if is_named:  # a model must get the measure that it was trained on
        return bool(known.any())
    applies = np.array([covariate.role == Role.CONFOUND or FMRI in person.scans for person in people])
    return bool(known.any() and known[applies].all())


def _from_scans(
    people: Sequence[Participant], acquisitions: list[Acquisition], head_size: HeadSizeSource
) -> dict[str, Reading]:
    def head_sizes() -> Iterable[float]:
        # Where no map is divided by any kind, FreeSurfer's still serves as the covariate.
        kind = HeadSizeSource.FREESURFER if head_size == HeadSizeSource.NONE else head_size
        for person in people:
            yield person.head_sizes.get(kind, np.nan)

    def measured(name: str) -> Iterable[float]:
        for person in people:
            values = [scan.record.measures[name] for scan in person.scans.values() if name in scan.record.measures]
            yield values[0] if values else np.nan

    def quantities(values: Iterable[float]) -> pd.Series:
        return pd.Series(list(values), dtype=float)

    return {
        "site": Reading(categorical([adni_site(person.label) for person in people]), "ADNI's identifiers"),
        "head_size": Reading(quantities(head_sizes()), _MEASURED),
        "motion": Reading(quantities(measured("motion")), _MEASURED),
        "volumes_kept": Reading(quantities(own.volumes_kept for own in acquisitions), _MEASURED),
        "repetition_time": Reading(quantities(own.repetition_time for own in acquisitions), SIDECARS),
    }
