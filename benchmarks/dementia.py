"""Accuracy on OASIS-1's real Alzheimer's cohort, beside the papers' methods and scikit-learn's, on the same folds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import inputs, measure
from benchmarks.accuracy import Row, fold_aucs, shuffled_aucs
from benchmarks.group_ratios import primary_alone
from bidsapp.arrays import Array
from bidsapp.evaluation.statistics import corrected_t_test
from bidsapp.evaluation.study import Study


def _row(title: str, aucs: Array, primary: Array) -> Row:
    gap, low, high, _ = corrected_t_test(primary - aucs, 5, len(aucs) - 1)
    return title, f"{aucs.mean():.3f}", "" if aucs is primary else f"{gap:+.3f} ({low:+.3f} to {high:+.3f})"


def pipelines(context: measure.Context) -> Iterator[Row]:
    study = inputs.oasis(context, selectors=("lasso", "dp"), classifiers=("relm", "sade-wnn"), permutations=0)
    primary, *others = fold_aucs(study).T
    for pipeline, aucs in zip(study.analyses[0].pipelines, [primary, *others]):
        yield _row(pipeline.title, aucs, primary)
    yield "The primary, mean of ten shuffles of the diagnoses", f"{shuffled_aucs(primary_alone(study))[0]:.3f}", ""


def _peers() -> dict[str, Any]:
    """Each SVM is tuned by inner folds."""

    def tuned(kernel: str, grid: dict[str, Array]) -> GridSearchCV:
        return GridSearchCV(make_pipeline(StandardScaler(), SVC(kernel=kernel)), grid, scoring="roc_auc", cv=3)

    return {
        "linear SVM": tuned("linear", {"svc__C": np.logspace(-3, 1, 5)}),
        "RBF SVM": tuned("rbf", {"svc__C": np.logspace(-1, 2, 4), "svc__gamma": np.logspace(-4, -1, 4)}),
        "forest of 500 trees": RandomForestClassifier(500, random_state=0),
    }


def _peers_inputs(context: measure.Context, study: Study) -> dict[str, Array]:
    people = [f"sub-{label}" for label in study.cohort.people]
    volumes, thickness, participants = (
        pd.read_csv(context.data / f"oasis1/{name}.tsv", sep="\t", index_col=0).loc[people]
        for name in ("volumes", "thickness", "participants")
    )
    volumes = volumes.loc[:, volumes.nunique() > 1]
    shares = volumes.div(participants.ICV, axis="index")
    return {
        "the tables as they are": np.hstack([volumes, thickness]),
        "log volumes over ICV, and thickness": np.hstack([np.log(shares + 0.1 * shares.mean()), thickness]),
    }


def peers(context: measure.Context) -> Iterator[Row]:
    study = primary_alone(inputs.oasis(context))
    (analysis,), primary = study.analyses, fold_aucs(study)[:, 0]
    splits = [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for folds in analysis.assignments[5]
        for fold in range(5)
    ]
    for given, X in _peers_inputs(context, study).items():
        for name, peer in _peers().items():
            aucs = cross_val_score(peer, X, analysis.y, cv=splits, scoring="roc_auc", n_jobs=2)
            yield _row(f"scikit-learn's {name}, on {given}", aucs, primary)


if __name__ == "__main__":
    header = ["OASIS-1, 5 × 5 folds", "AUC", "The primary's lead (95% interval)"]
    measure.main(__doc__, header, {"pipelines": pipelines, "peers": peers})
