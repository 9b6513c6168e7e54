"""The standard to beat: nilearn's tangent-space connectivity with L2 logistic regression (Dadi et al. 2019)."""

import warnings
from pathlib import Path

import numpy as np
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression

from bidsapp.arrays import Array
from bidsapp.io.tables import read_matrix


def series_of(root: Path, people: Array) -> list[Array]:
    """As stored, which serves the standard better than standardising. It takes no NaN, so those become zeros."""
    return [np.nan_to_num(read_matrix(next(root.glob(f"sub-{label}/func/*timeseries.tsv")))[1]) for label in people]


def standard_scores(series: list[Array], y: Array, train: Array, test: Array) -> Array:
    measure = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        features = measure.fit_transform([series[row] for row in train])
        model = LogisticRegression(max_iter=1000).fit(features, y[train])
        return model.decision_function(measure.transform([series[row] for row in test]))


def standard_on_files(root: Path, people: list[str], y: list[int], train: list[int], test: list[int]) -> Array:
    """The same from plain lists, under which the benchmarks keep its result: a fold takes a quarter of a minute."""
    return standard_scores(series_of(root, np.array(people)), np.array(y), np.array(train), np.array(test))
