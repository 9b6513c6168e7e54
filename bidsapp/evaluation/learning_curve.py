"""Whether more people would help: the primary, trained on parts of each training fold."""

import numpy as np
import pandas as pd

from bidsapp.evaluation.metrics import auc
from bidsapp.evaluation.nested import QUARTERS
from bidsapp.evaluation.scoring import Scored, most_cases
from bidsapp.evaluation.statistics import Estimate, corrected_t_test


def learning_curve(primary: Scored) -> pd.DataFrame:
    """learning_curve.tsv: the AUC at each size, and what the whole training fold gains over it on the same folds."""
    y = primary.analysis.y
    by_fold, n_training = [], []
    for fold in primary.folds.values():
        if fold.scores_by_size is not None:
            by_size = [*fold.scores_by_size, fold.scores]
            by_fold.append([np.nan if np.isnan(scores).any() else auc(scores, y[fold.rows])[0] for scores in by_size])
            n_training.append(primary.people.sum() - len(fold.rows))
    aucs = np.array(by_fold).T  # sizes × folds
    n_folds, dof = primary.pipeline.folds, min(primary.dof, len(by_fold) - 1)

    rows = []
    for n_quarters, own in zip([*QUARTERS, 4], aucs):
        if np.isnan(own[~np.isnan(aucs[-1])]).any():
            continue
        estimate = Estimate.over_folds(own, np.ones(len(own)), n_folds, dof, most_cases("auc", y[primary.people]))
        gain, gain_low, gain_high, _ = corrected_t_test(aucs[-1] - own, n_folds, dof)
        size = (n_quarters / 4, round(np.mean(n_training) * n_quarters / 4))
        rows.append((*size, estimate.value, *estimate.interval, gain, gain_low, gain_high))
    columns = ["share", "n_training", "auc", "auc_low", "auc_high", "gain", "gain_low", "gain_high"]
    return pd.DataFrame(rows, columns=columns)
