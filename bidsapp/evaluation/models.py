"""A pipeline that was fitted to everyone. It is plain arrays and text, so it can be stored without pickling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.evaluation.cohort import Coding, Cohort
from bidsapp.evaluation.fold_features import block_weights, joined, nuisance_of, with_head_sizes
from bidsapp.evaluation.study import Contrast
from bidsapp.evaluation.training import Fit
from bidsapp.features.measures import source_of
from bidsapp.learning.preparation import Nuisance, Preparation, State
from bidsapp.registry import CLASSIFIERS

_PEOPLE_AT_ONCE = 256


@dataclass(frozen=True)
class FittedModel:
    """All that turns a person's features into scores."""

    blocks: list[str]
    harmonize: bool
    confounds: Coding  # those that are removed from the features
    preparation: list[State]  # one for each block
    columns: Array | None  # of the joined blocks, those that a selector kept
    classifier: str
    parameters: dict[str, Any]  # the classifier's constructor takes these
    attributes: dict[str, Any]  # what it learnt; the names end in an underscore

    def scores(self, cohort: Cohort, rows: Array) -> Array:
        """People × outputs, for these rows of the cohort."""
        blocks = [cohort.blocks[name] for name in self.blocks]
        scores = []
        for batch in np.array_split(rows, len(rows) // _PEOPLE_AT_ONCE + 1):
            shared = nuisance_of(cohort, batch, self.harmonize, self.confounds)
            nuisances = [with_head_sizes(shared, block, batch) for block in blocks]
            scores.append(self._scores([block.values[batch] for block in blocks], nuisances))
        return np.vstack(scores)

    def blocks_on_another_scale(self, cohort: Cohort) -> list[str]:
        """The blocks of measures in which most of the cohort's values lie far outside the training people's."""
        found = []
        for name, state in zip(self.blocks, self.preparation):
            scale = Preparation.from_state(state).measure_scale_
            block = cohort.blocks[name]
            if scale and block.width > 1 and scale.is_far_out(block.values[block.present, :, 0]).mean() > 0.5:
                found.append(name)
        return found

    @property
    def blocks_needing_head_size(self) -> list[str]:
        """Those from which it takes head size out itself."""
        return [name for name, state in zip(self.blocks, self.preparation) if "head_size" in state]

    def scores_of_nobody(self) -> Array:
        """1 × outputs, for a person whose features are all zero. It fails if the parts do not fit together."""
        shapes = [state["reference" if "reference" in state else "mean"].shape for state in self.preparation]
        values = [np.zeros((1, *shape)) for shape in shapes]
        n_columns = sum(1 if categories is None else len(categories) for categories in self.confounds.values())
        sites = np.array([""]) if self.harmonize else None
        nuisance = Nuisance(sites, np.zeros((1, n_columns)) if self.confounds else None, head_sizes=np.ones(1))
        return self._scores(values, [nuisance] * len(values))

    def _scores(self, values: list[Array], nuisances: list[Nuisance]) -> Array:
        estimator = CLASSIFIERS[self.classifier].load()(**self.parameters)
        vars(estimator).update(learnt_attributes(self.attributes))
        parts = []
        for state, block, nuisance in zip(self.preparation, values, nuisances, strict=True):
            parts.append(Preparation.from_state(state).transform(block, nuisance))
        return Fit(estimator, self.columns).scores(joined(parts, block_weights(self.blocks)))

    @property
    def adjusted_sites(self) -> set[str]:
        """Those whose effect it takes out of the features, by ComBat or as a confound."""
        batches = self.preparation[0]["combat"]["batches"] if self.harmonize else []
        return {site for batch in batches for site in batch} | set(self.confounds.get("site") or [])


def learnt_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Of an estimator's attributes, those that fitting made."""
    return {name: value for name, value in attributes.items() if name.endswith("_")}


@dataclass(frozen=True)
class ContrastModel:
    """One contrast's pipeline, with what is needed to apply it to another cohort."""

    contrast: Contrast
    class_sizes: list[int]  # in the order of the contrast's classes
    features: str
    selector: str
    cross_validated_auc: float | None
    made_with: dict[str, dict[str, Any]]  # by block, its regions and settings
    head_size: str | None  # the kind that the maps were divided by; None if that was not recorded
    calibration: dict[str, Array]
    fitted: FittedModel
    modalities: tuple["ContrastModel", ...] = ()  # the primary's stand-ins, for cohorts that lack some of its blocks
    transferred_from: str = ""  # the contrast that it was trained on, if it is applied to other classes

    @property
    def trained_on(self) -> str:
        """The name of that contrast, or else of its own."""
        return self.transferred_from or self.contrast.name

    @property
    def needs(self) -> list[str]:
        """The stored blocks and tables that a person must have."""
        return list(dict.fromkeys(map(source_of, self.fitted.blocks)))

    @property
    def identity(self) -> dict[str, str]:
        """The columns that name a pipeline in the tables."""
        return {"features": self.features, "selector": self.selector, "classifier": self.fitted.classifier}
