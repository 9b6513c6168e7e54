"""Pipelines against each other, and the honest score of picking the best one."""

import math
from dataclasses import replace
from itertools import combinations, compress

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation.cohort import Cohort
from bidsapp.evaluation.metrics import scored_classes, weighted_auc
from bidsapp.evaluation.scoring import Row, Scored
from bidsapp.evaluation.statistics import corrected_t_test, delong, holm, mcnemar
from bidsapp.evaluation.study import EXPLORATORY
from bidsapp.learning.base import decide
from bidsapp.registry import CLINICAL


def compare_all(scored: list[Scored]) -> pd.DataFrame:
    """The primary against each other pipeline; the clinical data with and without images; and feature sets."""
    primary, *others = scored
    pairs = [(primary, other) for other in others]
    clinical = [other for other in others if other.pipeline.role == CLINICAL]
    if len(clinical) == 2:
        pairs.append((clinical[1], clinical[0]))
    exploratory = [other for other in others if other.pipeline.role == EXPLORATORY]
    for first, second in combinations(exploratory, 2):
        same_selector = first.pipeline.selector == second.pipeline.selector
        if same_selector and first.pipeline.classifier == second.pipeline.classifier:
            pairs.append((first, second))
    table = pd.DataFrame([compare(first, second) for first, second in pairs if (first.people & second.people).any()])
    if not table.empty:
        for test in ("t", "delong", "mcnemar"):
            table[f"{test}_p_holm"] = holm(table[f"{test}_p"].to_numpy())
    return table


def compare(first: Scored, second: Scored) -> Row:
    """Nobody wins by knowing the site, or because the other pipeline is worse than guessing."""
    shared = first.people & second.people
    all_y = first.analysis.y
    weights = np.zeros((len(shared), first.scores.shape[2]))
    weights[shared] = site_weights(all_y[shared], site_numbers(first.study.cohort)[shared], weights.shape[1])
    fold_aucs = [_fold_aucs(first, weights), _fold_aucs(second, weights)]
    at_chance = [aucs.mean() < 0.5 for aucs in fold_aucs]

    difference = low = high = p = math.nan
    if first.pipeline.folds == second.pipeline.folds:
        ours, theirs = (0.5 if guesses else aucs for aucs, guesses in zip(fold_aucs, at_chance))
        gaps = pd.Series(ours - theirs, fold_aucs[0].index).to_numpy()
        difference, low, high, p = corrected_t_test(gaps, first.pipeline.folds, first.dof)

    # These two tests assume one prediction a person, so they take the first repeat only.
    y, weights = all_y[shared], weights[shared]
    all_tied = np.zeros_like(weights)
    scores = [all_tied if guesses else own.scores[0, shared] for own, guesses in zip((first, second), at_chance)]
    z = delong_p = chi_square = mcnemar_p = math.nan
    if weights.shape[1] == 1:
        z, delong_p = delong(scores[0][:, 0], scores[1][:, 0], y == 1, weights[:, 0])
    if weights.any() and not any(at_chance):
        own_weights = weights[:, 0] if weights.shape[1] == 1 else weights[np.arange(len(y)), y]
        chi_square, mcnemar_p = mcnemar(decide(scores[0]) == y, decide(scores[1]) == y, own_weights)
    return {
        "first": first.pipeline.title,
        "second": second.pipeline.title,
        "n": int(shared.sum()),
        "auc_difference": difference,
        "auc_difference_low": low,
        "auc_difference_high": high,
        "t_p": p,
        "delong_z": z,
        "delong_p": delong_p,
        "mcnemar_chi_square": chi_square,
        "mcnemar_p": mcnemar_p,
        "counted_as_chance": " and ".join(compress(("first", "second"), at_chance)) or None,
    }


def site_numbers(cohort: Cohort) -> Array:
    """A number for each combination of site and scanner."""
    names = cohort.covariates.columns.intersection(["site", "scanner"]).tolist()
    if not names:
        return np.zeros(len(cohort.people), int)
    return cohort.covariates.groupby(names, observed=True, dropna=False).ngroup().to_numpy()


def site_weights(y: Array, sites: Array, n_outputs: int) -> Array:
    """People × outputs: weights that give every site the cohort's mix of classes; all 1 where there is one site.

    A person counts by the share of the other classes at their site, so a site with one class counts for nothing.
    """
    members = pd.DataFrame(y[:, None] == scored_classes(n_outputs), dtype=float)
    at_site = (members - members.groupby(sites).transform("mean")).abs()
    overall = (members - members.mean()).abs()
    return (at_site / overall).fillna(0).to_numpy()


def _fold_aucs(scored: Scored, weights: Array) -> pd.Series:
    """By repeat and fold."""
    aucs = {}
    for fold, result in scored.folds.items():
        rows = result.rows
        aucs[fold] = weighted_auc(result.scores, scored.analysis.y[rows], weights[rows])
    return pd.Series(aucs)


def best_cells(scored: list[Scored]) -> pd.DataFrame:
    """For each grid, its best cell beside what picking achieves when the pick never sees the test people."""
    grids: dict[tuple[str, bytes], list[Scored]] = {}
    for cell in scored:
        if cell.pipeline.grid:
            grids.setdefault((cell.pipeline.grid, cell.people.tobytes()), []).append(cell)
    return pd.DataFrame([_best_cell(cells) for cells in grids.values() if len(cells) > 1])


def _best_cell(cells: list[Scored]) -> Row:
    """In each fold the honest pick is the cell with the best inner AUC, which rests on the training people alone."""
    best = max(cells, key=lambda cell: np.nan_to_num(cell.estimates["auc"].value))
    picks = {}
    for fold in best.folds:
        picks[fold] = max((cell.folds[fold] for cell in cells), key=lambda result: result.inner_auc)
    honest = replace(best, folds=picks).estimates
    return {
        "grid": best.pipeline.grid,
        "cells": len(cells),
        "n": int(best.people.sum()),
        "best_cell": best.pipeline.title,
        "best_auc": best.estimates["auc"].value,
        "best_accuracy": best.estimates["accuracy"].value,
        "honest_auc": honest["auc"].value,
        "honest_auc_low": honest["auc"].interval[0],
        "honest_auc_high": honest["auc"].interval[1],
        "honest_accuracy": honest["accuracy"].value,
    }
