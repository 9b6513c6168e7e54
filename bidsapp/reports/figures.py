"""The plots of one contrast."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from bidsapp.arrays import Array
from bidsapp.evaluation.metrics import scored_classes
from bidsapp.evaluation.scoring import Scored
from bidsapp.reports.drawing import COLOURS, picture

_CURVES_SHOWN = 6
_SIDE = 3.7


def contrast_figures(scored: list[Scored], tables: Mapping[str, pd.DataFrame]) -> dict[str, bytes]:
    """SVG pictures by name. `tables` are the contrast's, by the name of their file."""
    by_count = tables["feature_counts"]
    y = scored[0].analysis.y
    folds = {}
    for own in scored[:_CURVES_SHOWN]:
        folds[own.pipeline.title] = [(fold.scores, y[fold.rows]) for fold in own.folds.values()]
    drawn = {"roc": roc_curves(folds)}
    if scored[0].assessment.permutations:
        drawn["permutations"] = _null_distribution(scored[0])
    if not by_count.empty:
        drawn["feature_counts"] = _accuracy_by_count(by_count)
    return drawn | calibration_plot(tables["calibration"]) | _learning_curve(tables["learning_curve"])


def calibration_plot(bins: pd.DataFrame) -> dict[str, bytes]:
    """The picture of calibration.tsv by its name; none if that is empty."""

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="#c5ccd4", linestyle=":")
        axes.vlines(bins.predicted, bins.observed_low, bins.observed_high, color=COLOURS[0], linewidth=1)
        axes.plot(bins.predicted, bins.observed, "o-", color=COLOURS[0])
        axes.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))

    return {} if bins.empty else {"calibration": picture(_SIDE, _SIDE, draw)}


def _learning_curve(curve: pd.DataFrame) -> dict[str, bytes]:
    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.fill_between(curve.n_training, curve.auc_low, curve.auc_high, color=COLOURS[0], alpha=0.15, linewidth=0)
        axes.plot(curve.n_training, curve.auc, "o-", color=COLOURS[0])
        axes.set(xlabel="People to train on", ylabel="AUC", xticks=curve.n_training, ylim=(0.4, 1))

    return {"learning_curve": picture(_SIDE, _SIDE, draw)} if len(curve) > 1 else {}


def roc_curves(folds_by_title: Mapping[str, list[tuple[Array, Array]]]) -> bytes:
    """From each fold's scores (people × outputs) and labels. A curve is the mean over folds and outputs."""
    rates = np.linspace(0, 1, 201)
    has_short_titles = max(map(len, folds_by_title)) < 30

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="#c5ccd4", linestyle=":")
        for index, (title, folds) in enumerate(folds_by_title.items()):
            if curves := _sensitivities(folds, rates):
                style = {"linewidth": 2.4, "zorder": 3} if index == 0 else {"linewidth": 1.1, "zorder": 2}
                axes.plot([0, *rates], [0, *np.mean(curves, axis=0)], label=title, color=COLOURS[index], **style)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
        figure.legend(loc="outside lower center", ncols=2 if has_short_titles else 1)

    return picture(_SIDE + 0.6, _SIDE + 0.5, draw)


def _sensitivities(folds: list[tuple[Array, Array]], rates: Array) -> list[Array]:
    """At these false positive rates, for each fold and output that has people on both sides."""
    curves = []
    for scores, y in folds:
        for output, code in enumerate(scored_classes(scores.shape[1])):
            is_member = y == code
            if is_member.any() and not is_member.all():
                false_positives, true_positives, _ = roc_curve(is_member, scores[:, output])
                curves.append(np.interp(rates, false_positives, true_positives))
    return curves


def _null_distribution(primary: Scored) -> bytes:
    result = primary.assessment

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        counts, edges = np.histogram(result.null.statistic, int(np.sqrt(result.permutations)) + 1)
        axes.stairs(counts, edges, fill=True, color="#b9c2cc", label="Permuted diagnoses")
        axes.axvline(result.statistic, color=COLOURS[0], linewidth=2.4, label="Observed")
        beyond = "\nbeyond the covariates" if result.is_adjusted else ""
        axes.set(xlabel=f"Association of scores and diagnoses{beyond}", ylabel="Permutations")
        figure.legend(loc="outside lower center", ncols=2)

    return picture(_SIDE + 0.6, _SIDE + 0.5, draw)


def _accuracy_by_count(table: pd.DataFrame) -> bytes:
    """A panel for each kind of feature; colour is the selector, or the classifier if there is one selector."""
    panels = table.groupby("features", sort=False)
    n_columns = min(len(panels), 3)
    n_rows = math.ceil(len(panels) / n_columns)
    lowest = min(0.3, table.accuracy.min())

    def draw(figure: Any) -> None:
        for number, (features, panel) in enumerate(panels, 1):
            axes = figure.add_subplot(n_rows, n_columns, number)
            coloured_by = "selector" if panel.selector.nunique() > 1 else "classifier"
            colours = dict(zip(panel[coloured_by].unique(), cycle(COLOURS)))
            dashes = dict(zip(panel.classifier.unique(), cycle(["-", "--", ":", "-."])))
            curves = panel.groupby(["selector", "classifier"], sort=False)
            for (selector, classifier), curve in curves:
                style = {"color": colours[curve[coloured_by].iloc[0]], "linestyle": dashes[classifier]}
                axes.plot(curve.n_features, curve.accuracy, ".", label=f"{selector} / {classifier}", **style)
                axes.set_xticks(curve.n_features)
            axes.set(title=features, xlabel="Features selected", ylabel="Accuracy", ylim=(lowest - 0.1, 1))
            axes.legend(loc="lower center", ncols=2 if len(curves) > 3 else 1, fontsize=7)

    return picture(3.1 * n_columns + 0.2, 2.8 * n_rows, draw)
