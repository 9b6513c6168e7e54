"""For each contrast, the pipelines that its people allow, and their folds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import DataError, in_words, listed
from bidsapp.evaluation import splits
from bidsapp.evaluation.study import Analysis, Contrast, Pipeline
from bidsapp.features.family import block_title, modality_of
from bidsapp.group.feature_choice import Inventory
from bidsapp.group.people import Inclusion, Participant
from bidsapp.group.pipelines import PipelineOptions, choose_pipelines
from bidsapp.phenotypes.labels import CONVERTER, STABLE, parse_contrast
from bidsapp.phenotypes.targets import Exclusion
from bidsapp.registry import CLINICAL, FMRI, GREY_MATTER, Modality

CONVERSION = Contrast(("converter", "stable"), ((CONVERTER,), (STABLE,)))
_SMALLEST_CLASS = 5
_FEWEST_TO_TRAIN = 2


@dataclass(frozen=True)
class FoldOptions:
    """The options that deal people to folds."""

    by_site: bool
    repeats: int
    seed: int


def choose_contrasts(inclusion: Inclusion, asked_for: Sequence[str]) -> list[Contrast]:
    """Those that --contrast names, or else every pair of diagnoses."""
    if inclusion.conversion:
        return [CONVERSION]
    diagnoses = inclusion.diagnoses
    counts = Counter(person.diagnosis for person in inclusion.people)
    if not asked_for:
        return [Contrast(*classes) for classes in diagnoses.default_contrasts(counts)]
    contrasts = list(dict.fromkeys(Contrast(*parse_contrast(text, counts, diagnoses.spelling)) for text in asked_for))
    # A scale's higher ratings may be named although nobody has them; a word that nobody has is a slip.
    absent = []
    for members in [members for contrast in contrasts for members in contrast.members]:
        is_empty = counts.keys().isdisjoint(members)
        absent += [label for label in members if label not in counts and (is_empty or label[0].isalpha())]
    if absent:
        raise DataError(
            f"--contrast names {listed(map(diagnoses.spelling, sorted(set(absent))))}, but nobody with features has "
            f"that diagnosis. Found: {diagnoses.counted(counts)}."
        )
    return contrasts


def diagnoses_in(contrasts: Sequence[Contrast]) -> set[str]:
    """Those that belong to a class of any of the contrasts."""
    return {diagnosis for contrast in contrasts for diagnosis in contrast.diagnoses}


def in_no_contrast(inclusion: Inclusion, contrasts: Sequence[Contrast]) -> list[Exclusion]:
    """Whoever has a diagnosis that no contrast takes."""
    taken = diagnoses_in(contrasts)
    exclusions = []
    for person in inclusion.people:
        if person.diagnosis not in taken:
            diagnosis = inclusion.diagnoses.spelling(person.diagnosis)
            exclusions.append(Exclusion(person.label, f"The diagnosis {diagnosis} is in no contrast."))
    return exclusions


def plan_analysis(
    contrast: Contrast,
    people: Sequence[Participant],
    covariates: pd.DataFrame,
    who_has: Inventory,
    pipeline_options: PipelineOptions,
    fold_options: FoldOptions,
    *,
    has_confounds: bool,
) -> tuple[Analysis, list[str]]:
    """The analysis, and notes on what it leaves out. `covariates` and `who_has` have the rows of `people`."""
    y = contrast.encode(np.array([person.diagnosis for person in people]))
    in_contrast = y >= 0
    inventory = {name: having & in_contrast for name, having in who_has.items()}
    pipelines = choose_pipelines(pipeline_options, inventory, has_confounds=has_confounds)
    if fold_options.by_site:
        n_sites = covariates["site"][in_contrast].nunique()
        if n_sites < 2:
            raise DataError(f"--cv site needs two or more sites, but {contrast.name} has one. Drop it.")
        pipelines = [replace(pipeline, folds=min(pipeline.folds, n_sites)) for pipeline in pipelines]

    assignments: dict[int, Array] = {}
    kept = []
    notes = _left_out_notes(contrast, pipelines[0], inventory, int(in_contrast.sum()))
    for pipeline in pipelines:
        taken = np.all([inventory[name] for name in pipeline.needs], axis=0) & in_contrast
        try:
            _check_class_sizes(contrast, pipeline, y[taken], by_site=fold_options.by_site)
            if pipeline.folds not in assignments:
                assignments[pipeline.folds] = _assign(y, people, covariates, pipeline.folds, fold_options)
            _check_training_sets(contrast, y[taken], assignments[pipeline.folds][:, taken])
            kept.append(pipeline)
        except DataError as error:
            # A preset runs the arms that the cohort has; what the user asked for must run.
            has_other_people = not set(pipeline.needs) <= set(pipelines[0].needs)
            if pipeline.grid == "named" or pipeline.role == CLINICAL or not has_other_people:
                raise
            notes.append(f"{pipeline.title} was not run. {error}")
    used = {pipeline.folds: assignments[pipeline.folds] for pipeline in kept}
    return Analysis(contrast, y, tuple(kept), used), notes


def _left_out_notes(contrast: Contrast, primary: Pipeline, inventory: Inventory, n_people: int) -> list[str]:
    """One for each modality of which the primary lacks some blocks, or all."""
    in_primary = np.all([inventory[name] for name in primary.needs], axis=0)
    by_modality: dict[Modality, list[str]] = {}
    for name in primary.left_out:
        by_modality.setdefault(modality_of(name), []).append(name)
    notes = []
    for modality, names in by_modality.items():
        is_whole = modality not in map(modality_of, primary.needs)
        what = str(modality) if is_whole else in_words(map(block_title, names))
        n_both = max(np.sum(inventory[name] & in_primary) for name in names)
        notes.append(
            f"For {contrast.name}, {what} was left out of the primary pipeline, which with it would have had {n_both} "
            f"of the {n_people} people. To take only those, give them to --participant-label."
        )
    return notes


def _assign(
    y: Array, people: Sequence[Participant], covariates: pd.DataFrame, n_folds: int, options: FoldOptions
) -> Array:
    """Repeats × people: each person's test fold."""
    if options.by_site:
        sites = covariates["site"].cat.codes.to_numpy()
        return splits.assign_sites(y, sites, n_folds, options.repeats, options.seed)
    kinds = [(_modality_stratum(person), *sorted(map(str, person.scans))) for person in people]
    numbers = {kind: number for number, kind in enumerate(sorted(set(kinds)))}
    strata = np.array([numbers[kind] for kind in kinds])
    return splits.assign_people(y, strata, n_folds, options.repeats, options.seed)


def _modality_stratum(person: Participant) -> int:
    """fMRI only, both, grey matter only: dealt in this order, every pipeline's classes spread evenly."""
    if GREY_MATTER not in person.scans:
        return 0
    return 1 if FMRI in person.scans else 2


def _check_class_sizes(contrast: Contrast, pipeline: Pipeline, y: Array, *, by_site: bool) -> None:
    sizes = np.bincount(y, minlength=len(contrast.classes))
    least = _SMALLEST_CLASS if by_site else max(pipeline.folds, _SMALLEST_CLASS)
    if sizes.min() < least:
        fewer = f"use --folds {sizes.min()}, " if sizes.min() >= _SMALLEST_CLASS else ""
        raise DataError(
            f"Too few people for {contrast.name}: {contrast.class_of(int(sizes.argmin()))} has {sizes.min()} with "
            f"{pipeline.features} features, and {pipeline.folds} folds need {least} in each class. "
            f"Add people, {fewer}or choose or merge classes with --contrast."
        )


def _check_training_sets(contrast: Contrast, y: Array, assignment: Array) -> None:
    for folds in assignment:
        for fold in np.unique(folds):
            sizes = np.bincount(y[folds != fold], minlength=len(contrast.classes))
            if sizes.min() < _FEWEST_TO_TRAIN:
                raise DataError(
                    f"One fold of {contrast.name} leaves {sizes.min()} of {contrast.class_of(int(sizes.argmin()))} to "
                    "train on: nearly all of that class are in one fold. Use --cv stratified, or more --folds."
                )
