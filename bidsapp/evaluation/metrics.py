"""Scores of one test fold. With more than two classes, each is the mean of one class against the rest.

`scores` are people × outputs, with one output for two classes. y is each person's class, numbered from 0.
"""

import math

import numpy as np
from scipy.stats import rankdata

from bidsapp.arrays import Array
from bidsapp.learning.base import decide

THRESHOLD_METRICS = ("accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "ppv", "npv")


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient of two counts; NaN where the denominator is zero."""
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def weighted_mean(values: Array, weights: Array, axis: int = 0) -> Array:
    """The mean of the values that are not NaN; NaN if there are none."""
    weights = np.where(np.isnan(values), 0, weights)
    return ratio(np.sum(np.nan_to_num(values) * weights, axis=axis), weights.sum(axis=axis))


def scored_classes(n_classes: int) -> list[int]:
    """The class that each of a classifier's outputs speaks for."""
    return [1] if n_classes <= 2 else list(range(n_classes))


def auc(scores: Array, y: Array, groups: Array | None = None) -> tuple[float, float]:
    """The AUC of scores (people × outputs), and its weight among others.

    With `groups`, only pairs of people from one group count, and the weight is their number.
    """
    n_people, n_outputs = scores.shape
    if not n_people:
        return math.nan, 0.0
    positive = y[:, None] == scored_classes(n_outputs)
    group_index = np.zeros(n_people, int) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(group_index)
    ranks = _ranks_within_groups(scores, group_index, sizes)
    membership = group_index == np.arange(len(sizes))[:, None]
    n_positive = membership.astype(float) @ positive  # groups × outputs
    pairs = np.sum(n_positive * (sizes[:, None] - n_positive), axis=0)
    # Mann and Whitney's U: the positives' ranks, less what they would sum to if they were the lowest.
    won = np.sum(ranks * positive, axis=0) - np.sum(n_positive * (n_positive + 1), axis=0) / 2
    if groups is None:
        return float(weighted_mean(ratio(won, pairs), np.ones(1))), float(pairs.any())
    return float(ratio(won.sum(), pairs.sum())), float(pairs.sum())


def _ranks_within_groups(scores: Array, group_index: Array, sizes: Array) -> Array:
    """People × outputs, from 1 in each group. Ties share their mean rank."""
    ranks = rankdata(scores, axis=0)
    if len(sizes) == 1:
        return ranks
    # Lifting each group above the one before it ranks them all in one call.
    lifted = ranks + len(scores) * group_index[:, None]
    in_earlier_groups = sizes.cumsum() - sizes
    return rankdata(lifted, axis=0) - in_earlier_groups[group_index, None]


def share_beaten(scores: Array, others: Array, weights: Array) -> Array:
    """For each of `scores`, the weighted share of `others` that lie below it. A tie counts half."""
    order = np.argsort(others)
    ascending = others[order]
    cumulative_share = np.append(0, np.cumsum(weights[order])) / weights.sum()
    below = cumulative_share[np.searchsorted(ascending, scores, "left")]
    below_or_equal = cumulative_share[np.searchsorted(ascending, scores, "right")]
    return (below + below_or_equal) / 2


def weighted_auc(scores: Array, y: Array, weights: Array) -> float:
    """The AUC with each person counted by `weights`. Both that and `scores` are people × outputs."""
    aucs = []
    for label, column, weight in zip(scored_classes(scores.shape[1]), scores.T, weights.T):
        own = y == label
        others = ~own
        if weight[own].any() and weight[others].any():
            beaten = share_beaten(column[own], column[others], weight[others])
            aucs.append(np.average(beaten, weights=weight[own]))
    return float(np.mean(aucs)) if aucs else math.nan


def confusion(scores: Array, y: Array) -> Array:
    """Counts of people, as true class × predicted class."""
    n_classes = max(scores.shape[1], 2)
    cells = y * n_classes + decide(scores)
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def threshold_metrics(counts: Array) -> dict[str, float]:
    """The `THRESHOLD_METRICS` of a `confusion` matrix, as proportions; NaN where there is nobody to count."""
    total = counts.sum()
    hits = counts.diagonal()
    n_true = counts.sum(axis=1)
    n_predicted = counts.sum(axis=0)
    true_negatives = total - n_true - n_predicted + hits
    recall = ratio(hits, n_true)

    is_scored = np.zeros(len(counts), int)
    is_scored[scored_classes(len(counts))] = 1
    return {
        "accuracy": float(ratio(hits.sum(), total)),
        "balanced_accuracy": float(recall.mean()),
        "sensitivity": float(weighted_mean(recall, is_scored)),
        "specificity": float(weighted_mean(ratio(true_negatives, total - n_true), is_scored)),
        "f1": float(weighted_mean(ratio(2 * hits, n_true + n_predicted), is_scored)),
        "ppv": float(weighted_mean(ratio(hits, n_predicted), is_scored)),
        "npv": float(weighted_mean(ratio(true_negatives, total - n_predicted), is_scored)),
    }
