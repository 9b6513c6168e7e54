"""The people whom a saved model is applied to, checked against what it was trained on."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import DataError, in_words, listed
from bidsapp.evaluation.cohort import Coding, Cohort, FeatureBlock
from bidsapp.evaluation.models import ContrastModel, FittedModel
from bidsapp.features.measures import source_of
from bidsapp.group.analyses import diagnoses_in
from bidsapp.group.blocks import BlockLoader, hippocampus_of
from bidsapp.group.cohort import cohort_of, differences, made_with
from bidsapp.group.cohort_table import cohort_table
from bidsapp.group.covariate_sources import CovariateOptions, read_covariates
from bidsapp.group.head_size import head_sizes_for
from bidsapp.group.people import Inclusion, Participant
from bidsapp.group.rescans import Overlap, find_overlap, find_rescans, identifying_blocks
from bidsapp.group.saved_model import SavedModel
from bidsapp.phenotypes.covariate_columns import categorical
from bidsapp.phenotypes.covariates import Kind
from bidsapp.phenotypes.targets import Exclusion

_SCORES = "scores"  # the scope of someone who only gets a prediction


class NewCohort(NamedTuple):
    """Everyone who gets a prediction."""

    cohort: Cohort
    overlaps: dict[str, Overlap]  # by the name of the contrast that was trained
    is_rescan: Array  # taken to be someone else in the cohort
    covariates: pd.DataFrame  # covariates.tsv
    inclusion: Inclusion
    hippocampus: FeatureBlock | None  # the baseline
    people: pd.DataFrame  # cohort.tsv

    @property
    def claims(self) -> list[str]:
        """What was checked about the cohort being new: once, or for each contrast if they differ."""
        claims = {name: overlap.claim for name, overlap in self.overlaps.items()}
        if len(set(claims.values())) == 1:
            return list(set(claims.values()))
        return [f"{name}: {claim}" for name, claim in claims.items()]

    @property
    def found(self) -> list[str]:
        """The covariates that the study records."""
        return self.covariates.query("n_known > 0 or n_unusable > 0").covariate.tolist()


def cohort_for(
    saved: SavedModel, model_dir: Path, inclusion: Inclusion, options: CovariateOptions, nprocs: int
) -> NewCohort:
    """Everyone who has the models' features, provided that those were made as the models' own were."""
    models = saved.contrasts
    blocks = {name: model.made_with[name] for model in models for name in model.needs}
    head_sizes = head_sizes_for(models, model_dir, inclusion, options.label_column)
    inclusion = head_sizes.applied_to(inclusion)
    _check_features(blocks, model_dir, inclusion.people)
    inclusion = inclusion.excluding(_without_features(models, inclusion))

    confounds = {name: categories for model in models for name, categories in model.fitted.confounds.items()}
    kinds = {name: Kind.QUANTITY if categories is None else Kind.CATEGORY for name, categories in confounds.items()}
    covariates = read_covariates(inclusion, options, head_sizes.source, kinds)
    # A site that is unknown is left unadjusted, like one that the model has not seen.
    needed = {name: "the model" for name in confounds if name != "site"}
    inclusion = inclusion.excluding(covariates.lacking(inclusion.people, needed))
    people = inclusion.people
    if not people:
        needs = listed([*blocks, *confounds])
        raise DataError(f"Nobody in {options.output_dir} has all that the model needs: {needs}.")
    frame = covariates.frame(people)
    if "site" in confounds and "site" not in frame:
        frame["site"] = categorical([""] * len(people))
    _check_categories(frame, confounds)

    identifying = identifying_blocks(blocks, {name for person in people for name in person.blocks})
    training = {model.trained_on: saved.training[model.trained_on] for model in models}
    sketched = {name for trained in training.values() for name in trained.sketches}
    remembered = [name for name in sorted(sketched) if any(name in person.blocks for person in people)]
    loader = BlockLoader(head_sizes, covariates, nprocs)
    loaded = loader.load([*blocks, *identifying, *remembered], people)
    for model in models:
        for name in model.made_with.keys() - loaded.keys():
            loaded[name] = hippocampus_of(loaded[source_of(name)], model.made_with[name]["settings"])
    if hippocampus := loader.hippocampus(people):
        hippocampus = loaded.setdefault(hippocampus.name, hippocampus)
    cohort = cohort_of(inclusion, frame, loaded, head_sizes.source)
    for model in models:
        _check_measures(model.fitted, model_dir, cohort)
    overlaps = {name: find_overlap(trained, people, cohort) for name, trained in training.items()}
    rescans = find_rescans(people, [cohort.blocks[name] for name in identifying], frame)

    labelled = [person for person in people if person.diagnosis]
    untested = covariates.outside_the_test(labelled, cohort.confounds_of(blocks, confounds))
    inclusion = inclusion.excluding([*untested, *_unscored(models, inclusion, overlaps, rescans)])
    is_rescan = np.isin(cohort.people, [rescan.person for rescan in rescans])
    table = cohort_table(inclusion, [model.contrast for model in models], covariates)
    return NewCohort(cohort, overlaps, is_rescan, covariates.account(people), inclusion, hippocampus, table)


def _check_features(blocks: Mapping[str, Mapping[str, Any]], model_dir: Path, people: Sequence[Participant]) -> None:
    for name, trained_on in blocks.items():
        having = [person for person in people if name in person.blocks]
        if not having:
            found = listed(sorted({block for person in people for block in person.blocks}))
            raise DataError(
                f"The model in {model_dir} needs {name} features, and this cohort has {found}. "
                "Run the participant level with the model's atlas and modalities, or give its tables with --measures."
            )
        for person in having:
            if unlike := differences(made_with(person, name), trained_on):
                raise DataError(
                    f"The {name} features of sub-{person.label} were made with other settings than those of the model "
                    f"in {model_dir}: {unlike}. Run the participant level with the model's settings. If an "
                    "earlier elmwave trained the model, run both levels again on its training cohort."
                )


def _check_measures(model: FittedModel, model_dir: Path, cohort: Cohort) -> None:
    if lacking := [name for name in model.blocks_needing_head_size if cohort.blocks[name].head_sizes is None]:
        raise DataError(
            f"The model in {model_dir} adjusts {listed(lacking)} for head size, which too few people of this cohort "
            "have. Add an ICV column to one of the tables, measured as the training cohort's was."
        )
    if unlike := model.blocks_on_another_scale(cohort):
        raise DataError(
            f"Most values of {listed(unlike)} lie far outside those that the model in {model_dir} was trained on. "
            "Give them in the same unit, and adjusted for head size only if the training cohort's were."
        )


def _without_features(models: Sequence[ContrastModel], inclusion: Inclusion) -> list[Exclusion]:
    needed = {name for model in models for name in model.needs}
    exclusions = []
    for person in inclusion.people:
        if not any(set(model.needs) <= person.blocks.keys() for model in models):
            missing = listed(sorted(needed - person.blocks.keys()))
            causes = inclusion.reasons_of(person.label).values()
            exclusions.append(Exclusion(person.label, " ".join([f"Lacks the model's features {missing}.", *causes])))
    return exclusions


def _check_categories(covariates: pd.DataFrame, confounds: Coding) -> None:
    for name, categories in confounds.items():
        if categories and name != "site" and (unknown := set(covariates[name]) - set(categories)):
            raise DataError(
                f"The model knows {name} as {listed(categories)}, not {listed(sorted(unknown))}. Recode it."
            )


def _unscored(
    models: Sequence[ContrastModel], inclusion: Inclusion, overlaps: Mapping[str, Overlap], rescans: Iterable[Exclusion]
) -> list[Exclusion]:
    """Whoever gets a prediction but counts in no score, or not in that of a contrast."""
    known = diagnoses_in([model.contrast for model in models])
    spell = inclusion.diagnoses.spelling
    has_diagnoses = any(person.diagnosis for person in inclusion.people)
    rescanned = {rescan.person: rescan.reason for rescan in rescans}
    exclusions = []
    for row, person in enumerate(inclusion.people):
        if trained := [name for name, overlap in overlaps.items() if overlap.seen[row]]:
            reason = f"The model was trained on this person for {in_words(trained)}, to judge by their scans."
        elif person.label in rescanned:
            reason = rescanned[person.label]
        elif has_diagnoses and person.diagnosis not in known:
            reason = (
                f"The diagnosis ({spell(person.diagnosis) or 'n/a'}) is not among {listed(map(spell, sorted(known)))}."
            )
        else:
            continue
        exclusions.append(Exclusion(person.label, reason, _SCORES))
    return exclusions


def application_notes(saved: SavedModel, new: NewCohort) -> list[str]:
    """What the reader must know first."""
    notes = ["The model was trained on simulated data."] if saved.simulated else []
    notes += new.claims
    for model in saved.contrasts:
        if model.transferred_from:
            notes.append(
                f"The {model.transferred_from} model is scored on {model.contrast.name}. Its probabilities and its "
                "threshold are those of the diagnosis that it was trained on, not of conversion, so read the AUC."
            )
    known = diagnoses_in([model.contrast for model in saved.contrasts])
    if others := Counter(new.cohort.spelt(new.cohort.diagnoses[~np.isin(new.cohort.diagnoses, ["", *known])])):
        counted = listed(f"{name} ({count})" for name, count in others.items())
        notes.append(f"Not scored, as the model has no such class: {counted}.")
    if adjusted := {site for model in saved.contrasts for site in model.fitted.adjusted_sites}:
        sites = set(new.cohort.sites.tolist())
        notes.append(
            f"Sites adjusted as the training sites of the same name: {listed(sorted(sites & adjusted))}. Sites left "
            f"unadjusted: {listed(site or 'unknown' for site in sorted(sites - adjusted))}. If a name stands for "
            "another scanner here than in training, rename it in the table."
        )
    return [*notes, *new.inclusion.phenotypes.unread]
