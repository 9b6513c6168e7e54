"""From the included people and the options to a study: its cohort, contrasts, pipelines and folds."""

import logging
from collections.abc import Sequence
from itertools import compress, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from bidsapp.errors import listed
from bidsapp.evaluation.cohort import FeatureBlock, varying_confounds
from bidsapp.evaluation.study import Analysis, Contrast, Study
from bidsapp.features.family import modality_of
from bidsapp.features.measures import source_of
from bidsapp.group.analyses import FoldOptions, choose_contrasts, in_no_contrast, plan_analysis
from bidsapp.group.blocks import BlockLoader, unadjusted_notes
from bidsapp.group.clinical import read_clinical
from bidsapp.group.cohort import cohort_of
from bidsapp.group.cohort_table import cohort_table
from bidsapp.group.covariate_sources import CovariateOptions, read_covariates
from bidsapp.group.covariates import Covariates
from bidsapp.group.head_size import choose_head_sizes
from bidsapp.group.people import Inclusion, Participant
from bidsapp.group.pipelines import PipelineOptions
from bidsapp.group.rescans import find_rescans, identifying_blocks
from bidsapp.learning.base import mean_of_present
from bidsapp.phenotypes.targets import Exclusion
from bidsapp.registry import CLINICAL_BLOCK, GREY_MATTER, HIPPOCAMPUS, TABLE, Modality
from bidsapp.settings import GroupSettings

log = logging.getLogger("elmwave")
_TELLTALE_AUC, _FEWEST_TO_TELL = 0.97, 10


class Design(NamedTuple):
    """A study that is ready to run, and what the report says of how it came about."""

    study: Study
    notes: list[str]  # for the top of the report
    covariates: pd.DataFrame  # covariates.tsv
    inclusion: Inclusion  # whoever the study cannot take is excluded
    people: pd.DataFrame  # cohort.tsv


class _Plan(NamedTuple):
    analyses: tuple[Analysis, ...]
    covariates: pd.DataFrame
    notes: list[str]
    derived: dict[str, FeatureBlock]  # the hippocampus and the clinical data
    identifying: list[str]  # the blocks by which a second scan is noticed

    @property
    def blocks(self) -> set[str]:
        """The stored features to load."""
        return {*map(source_of, _blocks_used(self.analyses)), *self.identifying}


def _blocks_used(analyses: Sequence[Analysis]) -> list[str]:
    """Those of images, the primary's first."""
    pipelines = [pipeline for analysis in analyses for pipeline in analysis.pipelines]
    return [block for pipeline in pipelines for block in pipeline.blocks if block != CLINICAL_BLOCK]


def design_study(inclusion: Inclusion, settings: GroupSettings) -> Design:
    """Everything that is settled before a model sees a label."""
    covariate_options = CovariateOptions.of(settings)
    contrasts = choose_contrasts(inclusion, settings.contrast)
    inclusion = inclusion.excluding(in_no_contrast(inclusion, contrasts))
    head_sizes = choose_head_sizes(inclusion, settings.label_column)
    inclusion = head_sizes.applied_to(inclusion)
    covariates = read_covariates(inclusion, covariate_options, head_sizes.source)
    inclusion = inclusion.excluding(covariates.lacking(inclusion.people, _needed(covariates, settings)))

    clinical = None
    if settings.clinical:
        clinical = read_clinical(inclusion, covariates, settings.clinical, settings.label_column)
    loader = BlockLoader(head_sizes, covariates, settings.nprocs, clinical)
    pipeline_options = PipelineOptions.of(settings)
    fold_options = FoldOptions(settings.cv == "site", settings.repeats, settings.random_seed)
    plan = _plan(contrasts, inclusion.people, loader, pipeline_options, fold_options)
    blocks = loader.load(plan.blocks, inclusion.people)
    rescans = find_rescans(inclusion.people, [blocks[name] for name in plan.identifying], plan.covariates)
    if rescans:  # that changes the folds, and can change which arms the primary takes
        log.info("%d people are taken for second scans of others, and left out", len(rescans))
        stays = ~np.isin([person.label for person in inclusion.people], [rescan.person for rescan in rescans])
        blocks = {name: block.of(stays) for name, block in blocks.items()}
        inclusion = inclusion.excluding(rescans)
        plan = _plan(contrasts, inclusion.people, loader, pipeline_options, fold_options)
        blocks |= loader.load(plan.blocks - blocks.keys(), inclusion.people)
    blocks |= plan.derived

    cohort = cohort_of(inclusion, plan.covariates, blocks, head_sizes.source)
    study = Study(
        cohort,
        plan.analyses,
        settings.config,
        settings.random_seed,
        harmonize=settings.harmonize,
        confounds=cohort.coding(covariates.named),
        by_site=fold_options.by_site,
        with_learning_curve=True,
    )
    untested = _outside_the_test(study, inclusion.people, covariates)
    if clinical:
        untested += clinical.exclusions(inclusion.people)
    inclusion = inclusion.excluding([*_missing_blocks(study, inclusion), *_no_hippocampus(study), *untested])
    notes = _notes(inclusion, len(rescans))
    if GREY_MATTER in map(modality_of, blocks):
        notes += head_sizes.notes
    notes += unadjusted_notes(blocks.values())
    notes += _telltale_notes(study)
    if clinical:
        notes += clinical.notes(inclusion.people)
    table = cohort_table(inclusion, contrasts, covariates, clinical)
    return Design(study, [*notes, *plan.notes], covariates.account(inclusion.people), inclusion, table)


def _needed(covariates: Covariates, settings: GroupSettings) -> dict[str, str]:
    """The covariates that everyone must have, each with the option that needs it."""
    needed = dict.fromkeys(covariates.named, "--confounds")
    if settings.harmonize:
        needed["site"] = "--harmonize"
    if settings.cv == "site":
        needed["site"] = "--cv site"
    return needed


def _plan(
    contrasts: list[Contrast],
    people: Sequence[Participant],
    loader: BlockLoader,
    pipeline_options: PipelineOptions,
    fold_options: FoldOptions,
) -> _Plan:
    frame = loader.covariates.frame(people)
    has_confounds = bool(varying_confounds(frame, loader.covariates.named))
    stored = sorted({name for person in people for name in person.blocks})
    who_has = {name: np.array([name in person.blocks for person in people]) for name in stored}
    clinical = loader.clinical.block(people) if loader.clinical else None
    derived = {block.name: block for block in (loader.hippocampus(people), clinical) if block}
    who_has |= {name: block.present for name, block in derived.items()}
    analyses, notes = [], []
    for contrast in contrasts:
        analysis, left_out = plan_analysis(
            contrast, people, frame, who_has, pipeline_options, fold_options, has_confounds=has_confounds
        )
        analyses.append(analysis)
        notes += left_out
    return _Plan(tuple(analyses), frame, notes, derived, identifying_blocks(_blocks_used(analyses), stored))


def _missing_blocks(study: Study, inclusion: Inclusion) -> list[Exclusion]:
    """Someone can have a modality and still lack an atlas, or be in no pipeline that was asked for."""
    is_classified = np.zeros(len(inclusion.people), bool)
    needs: set[str] = set()
    for analysis in study.analyses:
        for pipeline in analysis.pipelines:
            is_classified |= study.people_of(analysis, pipeline)
            needs.update(map(source_of, pipeline.needs))

    exclusions = []
    for person, classified in zip(inclusion.people, is_classified):
        missing = sorted(needs - person.blocks.keys() - {CLINICAL_BLOCK})
        causes = [reason for scan in person.scans.values() for reason in scan.record.exclusions]
        if not classified:
            earlier = inclusion.reasons_of(person.label).values()
            reason = " ".join([f"Lacks the features {listed(missing)}.", *earlier, *causes])
            exclusions.append(Exclusion(person.label, reason))
        reason = " ".join(["The participant level did not make these features.", *causes])
        exclusions += [Exclusion(person.label, reason, name) for name in missing if modality_of(name) in person.scans]
    return exclusions


def _no_hippocampus(study: Study) -> list[Exclusion]:
    exclusions = []
    for block in study.cohort.blocks.values():
        if block.family.name == HIPPOCAMPUS and block.variant in study.cohort.blocks:
            lacking = study.cohort.people[study.cohort.blocks[block.variant].present & ~block.present]
            reason = f"{block.variant} has no hippocampal volume, or there is no head size to divide it by."
            exclusions += [Exclusion(label, reason, "the hippocampus baseline") for label in lacking]
    return exclusions


def _outside_the_test(study: Study, people: Sequence[Participant], covariates: Covariates) -> list[Exclusion]:
    exclusions = []
    for analysis in study.analyses:
        scored = compress(people, study.people_of(analysis, analysis.primary))
        confounds = study.cohort.confounds_of(analysis.primary.needs, covariates.named)
        exclusions += covariates.outside_the_test(scored, confounds)
    return exclusions


def _telltale_notes(study: Study) -> list[str]:
    """No list of names knows every clinical score. This looks at the labels, so it only warns."""
    notes = []
    for analysis, block in product(study.analyses, study.cohort.blocks.values()):
        people = block.present & (analysis.y >= 0)
        is_first = analysis.y[people] == analysis.y.max()
        if block.family.name != TABLE or min(is_first.sum(), (~is_first).sum()) < _FEWEST_TO_TELL:
            continue
        values = block.values[people, :, 0]
        ranks = rankdata(np.where(np.isnan(values), mean_of_present(values), values), axis=0)
        aucs = 0.5 + np.abs(ranks[is_first].mean(axis=0) - ranks[~is_first].mean(axis=0)) / people.sum()
        if telltales := list(compress(block.regions, aucs > _TELLTALE_AUC)):
            notes.append(
                f"In {block.name}, {listed(telltales)} alone tells {analysis.contrast.name} apart almost perfectly, as "
                "few measures of the brain do. If it is a clinical score or a code, remove it and run this again."
            )
    return notes


def _notes(inclusion: Inclusion, n_rescans: int) -> list[str]:
    notes = list(inclusion.phenotypes.unread)
    visits = {(person.label, person.session) for person in inclusion.people}
    labels = {person.label for person in inclusion.people}
    if count := len(inclusion.diagnoses.overridden & visits):
        notes.append(
            f"The tables disagree on the diagnosis of {count} people. A row for the visit wins over one for the "
            "person, and --participants-file over sessions.tsv."
        )
    if inclusion.conversion and (count := sum(not person.session for person in inclusion.people)):
        notes.append(
            f"The scans of {count} people name no session. They are taken to be from the person's first visit, unless "
            "the table has a scan_date. If any is later, this result shows the dementia instead of predicting it."
        )
    in_use = {modality for person in inclusion.people for modality in person.scans}
    for exclusion in inclusion.exclusions:
        if isinstance(exclusion.scope, Modality) and exclusion.scope not in in_use and exclusion.person in labels:
            in_use.add(exclusion.scope)
            notes.append(f"Nobody's {exclusion.scope} could be used. For sub-{exclusion.person}: {exclusion.reason}")
    if n_rescans:
        notes.append(
            f"Left out as a second scan of someone under another label: {n_rescans}. exclusions.tsv names the pairs."
        )
    return notes
