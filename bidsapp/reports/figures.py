"""The plots of one contrast."""

import math
import textwrap
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation.roc import pooled_roc
from bidsapp.evaluation.scoring import Scored
from bidsapp.evaluation.study import EXPLORATORY
from bidsapp.reports.drawing import COLOURS, ONE_COLUMN, TWO_COLUMNS, Plot, picture
from bidsapp.reports.names import features_in_words, method_in_words, pipeline_in_words
from bidsapp.reports.pages import capitalised

_CURVES_SHOWN = 4
_HEIGHT = 3.1  # inches


def contrast_figures(scored: list[Scored], tables: Mapping[str, pd.DataFrame]) -> dict[str, Plot]:
    """By name. `tables` are the contrast's, by the name of their file."""
    by_count = tables["feature_counts"]
    shown = [own for own in scored if own.pipeline.role not in (EXPLORATORY, "modality")][:_CURVES_SHOWN]
    held_out = {own.pipeline.title: (own.scores[:, own.people], own.analysis.y[own.people]) for own in shown}
    drawn = {"roc": roc_curves(held_out, scored[0].study.seed)}
    if scored[0].assessment.permutations:
        drawn["permutations"] = _null_distribution(scored[0])
    if not by_count.empty:
        drawn["feature_counts"] = _accuracy_by_count(by_count)
    return drawn | calibration_plot(tables["calibration"]) | _learning_curve(tables["learning_curve"])


def calibration_plot(bins: pd.DataFrame) -> dict[str, Plot]:
    """The picture of calibration.tsv by its name; none if that is empty."""

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="#c5ccd4", linestyle=":")
        axes.vlines(bins.predicted, bins.observed_low, bins.observed_high, color=COLOURS[0], linewidth=1)
        axes.plot(bins.predicted, bins.observed, "o-", color=COLOURS[0])
        axes.set(xlabel="Predicted probability", ylabel="Observed share", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))

    return {} if bins.empty else {"calibration": Plot(picture(ONE_COLUMN, _HEIGHT, draw), bins)}


def _learning_curve(curve: pd.DataFrame) -> dict[str, Plot]:
    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.fill_between(curve.n_training, curve.auc_low, curve.auc_high, color=COLOURS[0], alpha=0.15, linewidth=0)
        axes.plot(curve.n_training, curve.auc, "o-", color=COLOURS[0])
        axes.set(
            xlabel="People to train on", ylabel="AUC", xticks=curve.n_training, ylim=(min(0.4, curve.auc.min()), 1)
        )

    return {"learning_curve": Plot(picture(ONE_COLUMN, _HEIGHT, draw), curve)} if len(curve) > 1 else {}


def roc_curves(held_out: Mapping[str, tuple[Array, Array]], seed: int) -> Plot:
    """From each pipeline's scores (repeats × people × outputs) and labels, by its title. The first gets a band."""
    curves: dict[str, pd.DataFrame] = {}
    for title, (scores, y) in held_out.items():
        curves[title] = pooled_roc(scores, y, None if curves else seed).assign(pipeline=title)

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="#c5ccd4", linestyle=":")
        for colour, (title, curve) in zip(COLOURS, curves.items()):
            rates, has_band = curve.false_positive_rate, "sensitivity_low" in curve
            if has_band:
                axes.fill_between(rates, curve.sensitivity_low, curve.sensitivity_high, color=colour, alpha=0.15, lw=0)
            style = {"linewidth": 2, "zorder": 3} if has_band else {"linewidth": 1, "zorder": 2}
            label = textwrap.fill(capitalised(pipeline_in_words(title)), 52)
            axes.plot([0, *rates], [0, *curve.sensitivity], label=label, color=colour, **style)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
        figure.legend(loc="outside lower center")

    return Plot(picture(ONE_COLUMN, _HEIGHT + 0.6, draw), pd.concat(curves.values(), ignore_index=True))


def _null_distribution(primary: Scored) -> Plot:
    result = primary.assessment

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        counts, edges = np.histogram(result.null.statistic, int(np.sqrt(result.permutations)) + 1)
        axes.stairs(counts, edges, fill=True, color="#b9c2cc", label="Permuted diagnoses")
        axes.axvline(result.statistic, color=COLOURS[0], linewidth=2.4, label="Observed")
        beyond = "\nbeyond the covariates" if result.is_adjusted else ""
        axes.set(xlabel=f"Association of scores and diagnoses{beyond}", ylabel="Permutations")
        figure.legend(loc="outside lower center", ncols=2)

    data = pd.DataFrame({"statistic": [result.statistic, *result.null.statistic]})
    return Plot(picture(ONE_COLUMN, _HEIGHT + 0.6, draw), data.assign(is_observed=data.index == 0))


def _accuracy_by_count(table: pd.DataFrame) -> Plot:
    """A panel for each kind of feature; colour is the selector, or the classifier if there is one selector."""
    panels = table.groupby("features", sort=False)
    n_columns = min(len(panels), 2)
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
                axes.plot(curve.n_features, curve.accuracy, ".", label=method_in_words(selector, classifier), **style)
                axes.set_xticks(curve.n_features)
            axes.set_title(textwrap.fill(capitalised(features_in_words(features)), 30), fontsize=8)
            axes.set(xlabel="Features selected", ylabel="Accuracy", ylim=(lowest - 0.1, 1))
            axes.legend(loc="lower center", ncols=2 if len(curves) > 6 else 1, fontsize=5.5)

    return Plot(picture(ONE_COLUMN if n_columns == 1 else TWO_COLUMNS, 2.8 * n_rows, draw), table)
