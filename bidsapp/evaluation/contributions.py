"""What each block of a stack achieves alone, and how much it counts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bidsapp.evaluation.scoring import Scored
from bidsapp.features.family import block_title


def block_table(stacked: Scored) -> pd.DataFrame:
    """blocks.tsv; empty unless the pipeline is a stack. The AUCs are on the pipeline's own people and folds."""
    weights = np.array([fold.block_weights for fold in stacked.folds.values() if fold.block_weights is not None])
    if not weights.size:
        return pd.DataFrame()
    # Every block's scores have unit SD, so the weights compare, and their shares add up to one.
    shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    rows = []
    for index, name in enumerate(stacked.pipeline.blocks):
        block = stacked.study.cohort.blocks[name]
        auc = _alone(stacked, index).estimates["auc"]
        rows.append(
            {
                "block": name,
                "title": block_title(name),
                "modality": str(block.modality),
                "n_features": block.width,
                "auc": auc.value,
                "auc_low": auc.interval[0],
                "auc_high": auc.interval[1],
                "weight": shares[:, index].mean(),
                "weight_sd": shares[:, index].std(ddof=1),
            }
        )
    return pd.DataFrame(rows)


def _alone(stacked: Scored, index: int) -> Scored:
    folds = {}
    for position, fold in stacked.folds.items():
        assert fold.block_scores is not None
        folds[position] = replace(fold, scores=fold.block_scores[index])
    return replace(stacked, folds=folds)
