"""One ROC curve from all held-out scores, with a band."""

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation.metrics import scored_classes

_RATES = np.linspace(0, 1, 101)
_BOOTSTRAPS = 200


def pooled_roc(scores: Array, y: Array, seed: int | None = None) -> pd.DataFrame:
    """From repeats × people × outputs. With more than two classes, the mean of each against the rest.

    With a `seed` it has a pointwise 95% band, from resampling people within their classes.
    """
    weights = np.ones((1 if seed is None else 1 + _BOOTSTRAPS, len(y)))  # the first row is the cohort itself
    rng = np.random.default_rng(seed or 0)
    for code, size in zip(*np.unique(y, return_counts=True)):
        weights[1:, y == code] = rng.multinomial(size, np.full(size, 1 / size), len(weights) - 1)
    outputs = enumerate(scored_classes(scores.shape[2]))
    curves = np.mean([_sensitivities(scores[:, :, output], y == code, weights) for output, code in outputs], axis=0)
    table = pd.DataFrame({"false_positive_rate": _RATES, "sensitivity": curves[0]})
    if seed is not None:
        table["sensitivity_low"], table["sensitivity_high"] = np.quantile(curves[1:], [0.025, 0.975], axis=0)
    return table


def _sensitivities(scores: Array, is_member: Array, weights: Array) -> Array:
    """Weightings × rates, from repeats × people."""
    order = np.argsort(-scores, axis=None, kind="stable")
    people = order % scores.shape[1]
    ends_of_ties = np.append(np.diff(scores.ravel()[order]) != 0, True)
    curves = []
    for own in weights:
        hits, false_alarms = (np.cumsum((own * side)[people])[ends_of_ties] for side in (is_member, ~is_member))
        curves.append(np.interp(_RATES, np.append(0, false_alarms / false_alarms[-1]), np.append(0, hits / hits[-1])))
    return np.array(curves)
