"""From scores to probabilities, and whether those can be trusted."""

import math

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from bidsapp.arrays import Array
from bidsapp.evaluation.statistics import wilson_interval
from bidsapp.learning.softmax import softmax_regression

Calibration = dict[str, Array]  # `slopes` of outputs × classes, and `intercepts`
_PENALTY = 0.1  # on the standardised scores' slopes; it only keeps them finite where the classes do not overlap
_PEOPLE_A_BIN, _MOST_BINS = 15, 10
_Z = 1.96


def calibrate(scores: Array, y: Array) -> Calibration:
    """Platt scaling of held-out scores (repeats × people × outputs), each person counting once."""
    repeats, _, outputs = scores.shape
    stacked = scores.reshape(-1, outputs)
    spread = stacked.std() or 1.0
    fit = softmax_regression(stacked / spread, np.tile(y, repeats), max(outputs, 2), _PENALTY * repeats)
    if outputs == 1 and fit.slopes[0, 1] < 0:  # worse than chance, so the score says nothing
        return {"slopes": np.zeros((1, 2)), "intercepts": log_prevalences(y, 2)}
    return {"slopes": fit.slopes / spread, "intercepts": fit.intercepts}


def log_prevalences(y: Array, n_classes: int) -> Array:
    """(classes,): the intercepts of a model that knows nothing else."""
    return np.log(np.bincount(y, minlength=n_classes) / len(y))


def probabilities(calibration: Calibration, scores: Array) -> Array:
    """People × class codes, at the training cohort's prevalence."""
    return softmax(scores @ calibration["slopes"] + calibration["intercepts"], axis=1)


def brier_score(probabilities: Array, y: Array) -> float:
    """For people × class codes. It lies between 0 and 1, and for two classes it is the usual one."""
    truth = np.eye(probabilities.shape[1])[y]
    return float(np.mean(np.sum((probabilities - truth) ** 2, axis=1)) / 2)


def calibration_columns(chances: Array, y: Array) -> dict[str, float]:
    """The Brier score and calibration slope of repeats × people × class codes, as results.tsv has them.

    The slope is that of a logistic regression of the first class on its predicted log-odds. Below 1, the
    probabilities are too bold. Its interval counts each person once.
    """
    repeats, _, n_classes = chances.shape
    pooled, pooled_y = chances.reshape(-1, n_classes), np.tile(y, repeats)
    log_odds = logit(pooled[:, -1].clip(1e-9, 1 - 1e-9))
    slope = half_width = math.nan
    if log_odds.std() > 1e-6:
        fit = softmax_regression(log_odds[:, None], (pooled_y == n_classes - 1).astype(int), 2, 1e-3 * repeats)
        slope = float(fit.slopes[0, 1])
        half_width = _Z * math.sqrt(repeats * fit.covariance[0, 0])
    return {
        "brier": brier_score(pooled, pooled_y),
        "calibration_slope": slope,
        "calibration_slope_low": slope - half_width,
        "calibration_slope_high": slope + half_width,
    }


def calibration_bins(chances: Array, y: Array) -> pd.DataFrame:
    """calibration.tsv: for groups of like probability of the first class, the share that is in it."""
    repeats, n_people, n_classes = chances.shape
    predicted = chances[:, :, -1].ravel()
    is_member = np.tile(y == n_classes - 1, repeats)
    n_bins = int(np.clip(n_people // _PEOPLE_A_BIN, 3, _MOST_BINS))
    rows = []
    for members in np.array_split(np.argsort(predicted, kind="stable"), n_bins):
        observed, n = is_member[members].mean(), len(members) / repeats
        rows.append((n, predicted[members].mean(), observed, *wilson_interval(observed, n, _Z)))
    return pd.DataFrame(rows, columns=["n", "predicted", "observed", "observed_low", "observed_high"])


def predictive_values(sensitivity: float, specificity: float, prevalence: float) -> tuple[float, float]:
    """The positive and the negative predictive value at another prevalence, by Bayes's rule."""
    true_positives, false_positives = sensitivity * prevalence, (1 - specificity) * (1 - prevalence)
    true_negatives, false_negatives = specificity * (1 - prevalence), (1 - sensitivity) * prevalence
    positives, negatives = true_positives + false_positives, true_negatives + false_negatives
    return true_positives / (positives or math.nan), true_negatives / (negatives or math.nan)
