"""A finished model: the metrics of its scores for new people."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

from bidsapp.arrays import Array
from bidsapp.evaluation.adjustment import Adjustment
from bidsapp.evaluation.metrics import weighted_auc
from bidsapp.evaluation.scoring import METRICS, held_out_metrics, most_cases
from bidsapp.evaluation.significance import Assessment, assess, null_association
from bidsapp.evaluation.statistics import Estimate

_BOOTSTRAPS = 400


def bootstrapped_metrics(scores: Array, y: Array, sites: Array | None, seed: int) -> dict[str, Estimate]:
    """Metrics of a fixed model's scores (people × outputs), with the variances of a stratified bootstrap."""

    def measured(people: Array) -> list[float]:
        values = held_out_metrics(scores[people], y[people], None if sites is None else sites[people])
        return [values[name][0] for name in METRICS]

    resampled = [measured(people) for people in _resamples(y, seed)]
    variances = np.ma.masked_invalid(resampled).var(axis=0, ddof=1).filled(math.nan)
    return {
        name: Estimate(value, float(variance), len(y) - 1, most_cases(name, y))
        for name, value, variance in zip(METRICS, measured(np.arange(len(y))), variances)
    }


def bootstrapped_difference(
    first: Array, second: Array, y: Array, weights: Array, seed: int
) -> tuple[float, float, float]:
    """The first scores' AUC less the second's, with its 95% interval. Scores below chance count as chance.

    The scores and `weights` are people × outputs.
    """
    guesses = [weighted_auc(scores, y, weights) < 0.5 for scores in (first, second)]

    def difference(people: Array) -> float:
        aucs = [weighted_auc(scores[people], y[people], weights[people]) for scores in (first, second)]
        ours, theirs = np.where(guesses, 0.5, aucs)
        return float(ours - theirs)

    observed = difference(np.arange(len(y)))
    error = np.ma.masked_invalid([difference(people) for people in _resamples(y, seed)]).std(ddof=1)
    half_width = stats.t.ppf(0.975, len(y) - 1) * float(np.ma.filled(error, math.nan))
    return observed, observed - half_width, observed + half_width


def _resamples(y: Array, seed: int) -> Iterator[Array]:
    """Rows drawn with replacement, within each class."""
    rng = np.random.default_rng(seed)
    classes = [np.flatnonzero(y == code) for code in np.unique(y)]
    for _ in range(_BOOTSTRAPS):
        yield np.concatenate([rng.choice(members, len(members)) for members in classes])


def assess_fixed_model(
    adjustment: Adjustment, scores: Array, overall: Estimate, all_y: Array, permutations: int, seed: int
) -> Assessment:
    """The verdict's test for the adjustment's people × outputs. The model never saw their labels, so it stays."""
    assessment = assess(adjustment, scores[None], overall, all_y)
    if adjustment.obstacle or not permutations:
        return assessment
    unchanged = np.broadcast_to(scores[None, :, None], (1, len(scores), permutations, scores.shape[1]))
    return assessment.tested_by(null_association(adjustment, unchanged, adjustment.null_labels(permutations, seed)))
