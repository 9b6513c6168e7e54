"""What is evaluated: the contrasts, the pipelines and their folds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bidsapp.arrays import Array
from bidsapp.evaluation.adjustment import Adjustment, adjust
from bidsapp.evaluation.cohort import Coding, Cohort
from bidsapp.registry import CLINICAL
from bidsapp.settings import Config

PRIMARY, BASELINE, EXPLORATORY = "primary", "baseline", "exploratory"
MODALITY = "modality"  # the role of one modality alone, beside a primary that has others
# The two pipelines that tell what the images add to the clinical data have the role CLINICAL.


@dataclass(frozen=True)
class Contrast:
    """The classes that are told apart."""

    classes: tuple[str, ...]  # the first is the positive class
    members: tuple[tuple[str, ...], ...]  # the diagnoses in each class

    @property
    def name(self) -> str:
        """As --contrast spells it."""
        return ":".join(self.classes)

    @property
    def diagnoses(self) -> list[str]:
        """Those of all classes."""
        return [diagnosis for members in self.members for diagnosis in members]

    def encode(self, diagnoses: Array) -> Array:
        """The first class has the highest code, so for two classes it is 1. People outside are −1."""
        y = np.full(len(diagnoses), -1)
        for code, members in enumerate(reversed(self.members)):
            y[np.isin(diagnoses, members)] = code
        return y

    @property
    def names_by_code(self) -> tuple[str, ...]:
        """The classes' names, of code 0 first."""
        return self.classes[::-1]

    def class_of(self, code: int) -> str:
        """The name of the class that has this code."""
        return self.names_by_code[code]


@dataclass(frozen=True)
class Pipeline:
    """Features, a selector and a classifier, and how they are evaluated."""

    features: str
    selector: str
    classifier: str
    blocks: tuple[str, ...]  # none for the baseline that takes the covariates alone
    needs: tuple[str, ...]  # it takes everyone who has these blocks; a hippocampus that is not among them is imputed
    folds: int
    role: str = EXPLORATORY
    grid: str = ""  # pipelines that a user might pick the best of
    permutations: int = 0
    stops_early: bool = False  # its permutations, once the answer is clear
    is_named: bool = False  # by the user, as the primary
    left_out: tuple[str, ...] = ()  # blocks that it would take, if more people had them

    @property
    def is_saved(self) -> bool:
        """Whether it is fitted to everyone, for other cohorts."""
        return self.role in (PRIMARY, MODALITY)

    @property
    def identity(self) -> dict[str, str]:
        """The columns that name it in the tables."""
        return {"features": self.features, "selector": self.selector, "classifier": self.classifier}

    @property
    def title(self) -> str:
        """Unique within an analysis."""
        return " / ".join(self.identity.values())


@dataclass(frozen=True)
class Analysis:
    """One contrast, with its pipelines and folds."""

    contrast: Contrast
    y: Array  # everyone's class, or −1 outside the contrast
    pipelines: tuple[Pipeline, ...]
    assignments: Mapping[int, Array]  # by number of folds: repeats × people, each person's test fold

    @property
    def primary(self) -> Pipeline:
        """The one pipeline that gets a verdict."""
        return self.pipelines[0]


@dataclass(frozen=True)
class Study:
    """All that a worker needs to run any fold."""

    cohort: Cohort
    analyses: tuple[Analysis, ...]
    config: Config = field(default_factory=Config)
    seed: int = 0
    harmonize: bool = False
    confounds: Coding = field(default_factory=dict)
    by_site: bool = False
    with_learning_curve: bool = False

    def people_of(self, analysis: Analysis, pipeline: Pipeline) -> Array:
        """A mask over the cohort: who is in the contrast and has what the pipeline needs."""
        return (analysis.y >= 0) & self.cohort.having(pipeline.needs)

    def adjustment(self, analysis: Analysis, pipeline: Pipeline) -> Adjustment:
        """What the pipeline's scores are adjusted for, and in whom."""
        people = self.people_of(analysis, pipeline)
        # Adjusted for themselves, the covariates would have nothing left to score with.
        takes_covariates = not pipeline.blocks or pipeline.role == CLINICAL
        names = [] if takes_covariates else self.cohort.confounds_of(pipeline.needs, self.confounds)
        identity = (analysis.contrast, people.tobytes(), *names)
        if identity not in self._adjustments:
            covariates = self.cohort.covariates[names]
            self._adjustments[identity] = adjust(covariates, analysis.y, people, analysis.contrast.names_by_code)
        return self._adjustments[identity]

    @cached_property
    def _adjustments(self) -> dict[tuple[object, ...], Adjustment]:
        """Pipelines on the same people share one. A copy of the study with other labels starts afresh."""
        return {}

    @cached_property
    def null_labels(self) -> dict[tuple[Contrast, str], Array]:
        """By contrast and title, everyone × draws, for the pipelines that are permuted and can be tested.

        Whoever is not in the test keeps their label, and goes on training the model.
        """
        labels, drawn = {}, {}
        for analysis in self.analyses:
            for pipeline in analysis.pipelines:
                if not pipeline.permutations:
                    continue
                adjustment = self.adjustment(analysis, pipeline)
                if adjustment.obstacle:
                    continue
                key = (id(adjustment), pipeline.permutations)
                if key not in drawn:
                    drawn[key] = np.repeat(analysis.y[:, None].astype(np.int8), pipeline.permutations, axis=1)
                    drawn[key][adjustment.rows] = adjustment.null_labels(pipeline.permutations, self.seed)
                labels[analysis.contrast, pipeline.title] = drawn[key]
        return labels
