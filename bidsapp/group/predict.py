"""A saved model's predictions for a new cohort, and their scores."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.errors import UsageError
from bidsapp.evaluation.adjustment import adjust
from bidsapp.evaluation.calibration import calibration_bins, calibration_columns, probabilities
from bidsapp.evaluation.comparisons import site_numbers, site_weights
from bidsapp.evaluation.demographics import describe_classes, imbalances
from bidsapp.evaluation.external import (
    assess_fixed_model,
    bootstrapped_difference,
    bootstrapped_metrics,
)
from bidsapp.evaluation.metrics import confusion, scored_classes
from bidsapp.evaluation.models import ContrastModel
from bidsapp.evaluation.scoring import Row, estimate_columns, result_columns
from bidsapp.evaluation.verdict import Verdict, verdict
from bidsapp.group.new_cohort import NewCohort
from bidsapp.group.summary import prediction_table, probability_columns
from bidsapp.registry import HIPPOCAMPUS, NO_SELECTOR
from bidsapp.reports import figures
from bidsapp.reports.contents import Summary, hippocampus_in_words
from bidsapp.settings import GroupSettings

_TRAINING_OPTIONS = (
    "preset",
    "selectors",
    "classifiers",
    "folds",
    "repeats",
    "cv",
    "confounds",
    "clinical",
    "harmonize",
)
_FEWEST_TO_SCORE = 2


def refuse_training_options(settings: GroupSettings) -> None:
    """An option that did nothing would let the user believe that it had."""
    for option in fields(settings):
        if option.name in _TRAINING_OPTIONS and getattr(settings, option.name) != option.default:
            raise UsageError(
                f"--{option.name} has no effect with --model, which is applied as it was trained. Drop it."
            )


def apply_model(model: ContrastModel, new: NewCohort, permutations: int, seed: int) -> Summary:
    """Everyone gets a prediction; only labelled people whom the model never saw are scored, each once."""
    cohort, contrast = new.cohort, model.contrast
    rows = np.flatnonzero(cohort.having(model.needs))
    scores = model.fitted.scores(cohort, rows)
    predictions = _predictions(model, new, rows, scores)

    y = contrast.encode(cohort.diagnoses)
    scorable = ((y >= 0) & ~new.overlaps[model.trained_on].seen & ~new.is_rescan)[rows]
    if np.bincount(y[rows[scorable]], minlength=len(contrast.classes)).min() >= _FEWEST_TO_SCORE:
        summary = _score(model, new, rows[scorable], scores[scorable], permutations, seed)
        return replace(summary, tables=summary.tables | {"predictions": predictions})
    who = "people whom the model has not seen" if new.overlaps[model.trained_on].seen.any() else "people"
    text = f"Predictions only: scoring needs at least {_FEWEST_TO_SCORE} labelled {who} in each class."
    tables = dict.fromkeys(["results", "comparisons", "demographics"], pd.DataFrame()) | {"predictions": predictions}
    return Summary(contrast, tables, Verdict("not scored", text))


def _predictions(model: ContrastModel, new: NewCohort, rows: Array, scores: Array) -> pd.DataFrame:
    table = prediction_table(new.cohort, model.contrast, rows, scores).assign(**model.identity)
    table = table.assign(**probability_columns(model.contrast, probabilities(model.calibration, scores)))
    table["in_training"] = new.overlaps[model.trained_on].seen[rows]
    return table


def _score(model: ContrastModel, new: NewCohort, rows: Array, scores: Array, permutations: int, seed: int) -> Summary:
    """`scores` are people × outputs, for these rows of the cohort."""
    cohort, contrast = new.cohort, model.contrast
    everyones_y = contrast.encode(cohort.diagnoses)
    y = everyones_y[rows]
    people = np.isin(np.arange(len(cohort.people)), rows)
    sites = None if cohort.sites_among(rows) is None else cohort.sites[rows]
    estimates = bootstrapped_metrics(scores, y, sites, seed)

    applicable = cohort.confounds_of(model.fitted.blocks, model.fitted.confounds)
    confounds = [name for name in applicable if name in new.found]
    adjustment = adjust(cohort.covariates[confounds], everyones_y, people, contrast.names_by_code)
    tested_scores = scores[np.isin(rows, adjustment.rows)]
    assessment = assess_fixed_model(adjustment, tested_scores, estimates["auc"], y, permutations, seed)
    demographics = describe_classes(cohort, contrast, people)
    imbalanced = imbalances(demographics, confounds)
    conclusion = verdict(assessment, contrast.classes, imbalanced)

    chances = probabilities(model.calibration, scores)[None]
    calibration = pd.DataFrame() if model.transferred_from else calibration_bins(chances, y)
    result = {
        **model.identity,
        "primary": True,
        **result_columns(estimates, assessment),
        **({"brier": np.nan} if model.transferred_from else calibration_columns(chances, y)),
        "role": "primary",
        "external": new.overlaps[model.trained_on].external,
        "trained_on": model.trained_on,
        "verdict": conclusion.code,
    }
    title = " / ".join(model.identity.values())
    results, comparisons = [result], []
    if new.hippocampus and model.features != HIPPOCAMPUS:
        measured = new.hippocampus.present[rows]
        if np.bincount(y[measured], minlength=len(contrast.classes)).min() >= _FEWEST_TO_SCORE:
            baseline, comparison = _against_hippocampus(new, rows[measured], y[measured], scores[measured], seed)
            results.append(baseline | {"external": result["external"]})
            comparisons.append({"first": title} | comparison)
    return Summary(
        contrast,
        tables={
            "results": pd.DataFrame(results),
            "comparisons": pd.DataFrame(comparisons),
            "demographics": demographics,
            "calibration": calibration,
        },
        verdict=conclusion,
        imbalances=imbalanced,
        confusions=[(title, confusion(scores, y))],
        figures={"roc": figures.roc_curves({title: (scores[None], y)}, seed), **figures.calibration_plot(calibration)},
        hippocampus=hippocampus_in_words(cohort),
    )


def _against_hippocampus(new: NewCohort, rows: Array, y: Array, scores: Array, seed: int) -> tuple[Row, Row]:
    """Its rows of results.tsv and comparisons.tsv. It needs no training: the smaller, the nearer the first class."""
    assert new.hippocampus is not None
    volumes = np.log(new.hippocampus.values[rows, 0])
    codes = np.array(scored_classes(scores.shape[1]))
    shrinkage = (np.median(volumes) - volumes) * (codes - codes.max() / 2)
    sites = None if new.cohort.sites_among(rows) is None else new.cohort.sites[rows]
    identity = {"features": HIPPOCAMPUS, "selector": NO_SELECTOR, "classifier": "untrained"}
    estimates = bootstrapped_metrics(shrinkage, y, sites, seed)
    baseline = {**identity, "primary": False, "n": len(rows), **estimate_columns(estimates)}
    baseline |= {"adjusted_for": None, "role": "baseline"}

    weights = site_weights(y, site_numbers(new.cohort)[rows], scores.shape[1])
    difference, low, high = bootstrapped_difference(scores, shrinkage, y, weights, seed)
    comparison = {"auc_difference": difference, "auc_difference_low": low, "auc_difference_high": high}
    return baseline, {"second": " / ".join(identity.values()), "n": len(rows), **comparison}
