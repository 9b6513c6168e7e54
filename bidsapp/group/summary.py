"""One contrast's tables, maps and figures, from its folds."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation.calibration import calibrate, calibration_bins
from bidsapp.evaluation.cohort import Cohort
from bidsapp.evaluation.comparisons import best_cells, compare_all
from bidsapp.evaluation.contributions import block_table
from bidsapp.evaluation.demographics import describe_classes, imbalances
from bidsapp.evaluation.learning_curve import learning_curve
from bidsapp.evaluation.metrics import threshold_metrics
from bidsapp.evaluation.models import ContrastModel, FittedModel
from bidsapp.evaluation.nested import Job, JobResult
from bidsapp.evaluation.scoring import Scored
from bidsapp.evaluation.statistics import holm
from bidsapp.evaluation.study import Contrast
from bidsapp.evaluation.verdict import Verdict, verdict
from bidsapp.group.crossvalidation import SharedStudy
from bidsapp.group.localisation import maps_and_figures, region_table
from bidsapp.io.results import stacked
from bidsapp.learning.base import decide
from bidsapp.phenotypes.identifiers import session_id
from bidsapp.reports import figures
from bidsapp.reports.contents import Summary, hippocampus_in_words
from bidsapp.workers import run_all


def summarise_all(study: SharedStudy, results: dict[Job, JobResult], output_dir: Path, nprocs: int) -> list[Summary]:
    """One for each of the study's analyses, in their order."""
    by_analysis: dict[int, dict[Job, JobResult]] = {}
    for job, result in results.items():
        by_analysis.setdefault(job.analysis, {})[job] = result
    done = run_all(partial(summarise, study, output_dir), list(by_analysis.values()), nprocs, "Reports")
    by_contrast = {summary.contrast: summary for summary in done}
    return [by_contrast[analysis.contrast] for analysis in study.open().analyses]


def summarise(shared: SharedStudy, output_dir: Path, results: dict[Job, JobResult]) -> Summary:
    """`results` are all those of one analysis. `output_dir` may hold the atlases' images."""
    study = shared.open()
    index = next(iter(results)).analysis
    analysis = study.analyses[index]
    final = results[Job(index)]
    scored = [Scored.of(study, index, pipeline, results) for pipeline in analysis.pipelines]
    primary = scored[0]
    assert primary.probabilities is not None

    demographics = describe_classes(study.cohort, analysis.contrast, primary.people)
    imbalanced = imbalances(demographics, primary.assessment.adjustment.covariates.columns)
    conclusion = verdict(primary.assessment, analysis.contrast.classes, imbalanced)
    tables = {
        "results": _results(scored, conclusion),
        "blocks": block_table(primary),
        "calibration": calibration_bins(primary.probabilities, analysis.y[primary.people]),
        "learning_curve": learning_curve(primary),
        "predictions": stacked(map(_held_out_predictions, scored)),
        "comparisons": compare_all(scored),
        "best_cell": best_cells(scored),
        "feature_counts": stacked(own.by_count().assign(**own.pipeline.identity) for own in scored),
        "demographics": demographics,
        "subgroups": _subgroups(primary),
        "regions": region_table(scored, final.patterns),
    }
    maps, brains = maps_and_figures(tables["regions"], primary, final.patterns, output_dir)
    models = [_contrast_model(own, final.models[own.pipeline.title]) for own in scored if own.pipeline.is_saved]
    return Summary(
        analysis.contrast,
        tables,
        conclusion,
        imbalances=imbalanced,
        confusions=[(own.pipeline.title, own.confusion()) for own in scored],
        figures=figures.contrast_figures(scored, tables) | brains,
        maps=maps,
        model=replace(models[0], modalities=tuple(models[1:])),
        harmonized=[fold.harmonized for fold in primary.folds.values()],
        primary_is_named=primary.pipeline.is_named,
        hippocampus=hippocampus_in_words(study.cohort),
    )


def prediction_table(cohort: Cohort, contrast: Contrast, rows: Array, scores: Array) -> pd.DataFrame:
    """One row for each of the cohort's `rows`, whose `scores` are people × outputs."""
    diagnoses = cohort.diagnoses[rows]
    y = contrast.encode(diagnoses)
    names = np.array(contrast.names_by_code)
    by_class = scores.T[::-1]  # in the contrast's order
    columns = {
        "participant_id": [f"sub-{label}" for label in cohort.people[rows]],
        "session_id": list(map(session_id, cohort.sessions[rows])),
        "label": [label or None for label in np.where(y >= 0, names[y], cohort.spelt(diagnoses)).tolist()],
        "predicted": names[decide(scores)],
        "score": by_class[0],
    }
    if len(by_class) > 1:
        columns |= {f"score_{name}": values for name, values in zip(contrast.classes, by_class)}
    return pd.DataFrame(columns)


def probability_columns(contrast: Contrast, chances: Array) -> dict[str, Array]:
    """From people × class codes: that of the first class, and with more than two classes each one's."""
    by_class = chances.T[::-1]  # in the contrast's order
    each = {f"probability_{name}": values for name, values in zip(contrast.classes, by_class)}
    return {"probability": by_class[0], **(each if len(each) > 2 else {})}


def _held_out_predictions(scored: Scored) -> pd.DataFrame:
    folds = scored.folds.values()
    rows = np.concatenate([fold.rows for fold in folds])
    scores = np.concatenate([fold.scores for fold in folds])
    table = prediction_table(scored.study.cohort, scored.analysis.contrast, rows, scores)
    sizes = [len(fold.rows) for fold in folds]
    table[["repeat", "fold"]] = np.repeat(list(scored.folds), sizes, axis=0) + 1
    by_fold = [fold.probabilities for fold in folds if fold.probabilities is not None]
    if by_fold:
        table = table.assign(**probability_columns(scored.analysis.contrast, np.concatenate(by_fold)))
    return table.assign(**scored.pipeline.identity)


def _results(scored: list[Scored], conclusion: Verdict) -> pd.DataFrame:
    """The primary comes first. It alone has a verdict, and the others' p-values are corrected for their number."""
    results = pd.DataFrame([own.row() for own in scored])
    results["p_holm"] = np.append(math.nan, holm(results.p_value.to_numpy()[1:]))
    results.loc[0, "verdict"] = conclusion.code
    return results


def _subgroups(primary: Scored) -> pd.DataFrame:
    rows = []
    covariates = primary.study.cohort.covariates
    for variable in [name for name in ("site", "sex") if name in covariates]:
        for group in covariates[variable][primary.people].cat.remove_unused_categories().cat.categories:
            among = (covariates[variable] == group).to_numpy()
            scores = threshold_metrics(primary.confusion(among)) | {"auc": primary.subgroup_auc(among)}
            rows.append({"variable": variable, "group": group, "n": np.sum(among & primary.people), **scores})
    return pd.DataFrame(rows)


def _contrast_model(scored: Scored, fitted: FittedModel) -> ContrastModel:
    cohort = scored.study.cohort
    blocks = [cohort.blocks[name] for name in fitted.blocks]
    y = scored.analysis.y[scored.people]
    auc = scored.estimates["auc"].value
    return ContrastModel(
        contrast=scored.analysis.contrast,
        class_sizes=np.bincount(y)[::-1].tolist(),
        features=scored.pipeline.features,
        selector=scored.pipeline.selector,
        cross_validated_auc=None if math.isnan(auc) else auc,
        made_with={block.name: {"regions": block.regions, "settings": block.settings} for block in blocks},
        head_size=cohort.head_size_source,
        calibration=calibrate(scored.scores[:, scored.people], y),
        fitted=fitted,
    )
