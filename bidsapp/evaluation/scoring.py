"""From out-of-fold scores to a pipeline's metrics, with their uncertainty."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation import metrics
from bidsapp.evaluation.calibration import calibration_columns
from bidsapp.evaluation.nested import FoldResult, Job, JobResult
from bidsapp.evaluation.significance import Assessment, assess, null_association
from bidsapp.evaluation.statistics import Estimate
from bidsapp.evaluation.study import PRIMARY, Analysis, Pipeline, Study

METRICS = (*metrics.THRESHOLD_METRICS, "auc", "auc_within_site")
Row = dict[str, Any]


def held_out_metrics(scores: Array, y: Array, sites: Array | None) -> dict[str, tuple[float, float]]:
    """Each metric's value on one set of test people, and its weight among such sets."""
    values = {name: (value, 1.0) for name, value in metrics.threshold_metrics(metrics.confusion(scores, y)).items()}
    return values | {
        "auc": metrics.auc(scores, y),
        "auc_within_site": (math.nan, 0.0) if sites is None else metrics.auc(scores, y, sites),
    }


def result_columns(estimates: dict[str, Estimate], assessment: Assessment) -> Row:
    """The metrics and the test, as results.tsv has them."""
    adjusted = assessment.adjusted if assessment.is_adjusted else Estimate.unknown()
    return {
        "n": assessment.n_people,
        **estimate_columns(estimates | {"auc_adjusted": adjusted}),
        "tested_metric": "auc_adjusted" if assessment.is_adjusted else "auc",
        "p_value": assessment.p,
        "p_adjusted_auc": assessment.p if assessment.is_adjusted else math.nan,
        "permutations": assessment.permutations,
        "n_tested": 0 if assessment.adjustment.obstacle else len(assessment.adjustment.rows),
        "adjusted_for": " ".join(assessment.adjustment.varying) if math.isfinite(adjusted.value) else None,
    }


def estimate_columns(estimates: dict[str, Estimate]) -> Row:
    """Each estimate with its SD and interval, as results.tsv has them."""
    row = {name: estimate.value for name, estimate in estimates.items()}
    for name, estimate in estimates.items():
        row |= {
            f"{name}_sd": estimate.sd,
            f"{name}_low": estimate.interval[0],
            f"{name}_high": estimate.interval[1],
        }
    return row


@dataclass(frozen=True)
class Scored:
    """One pipeline's results in all folds."""

    study: Study
    analysis: Analysis
    pipeline: Pipeline
    folds: dict[tuple[int, int], FoldResult]  # by repeat and fold

    @classmethod
    def of(cls, study: Study, index: int, pipeline: Pipeline, results: Mapping[Job, JobResult]) -> "Scored":
        """From the finished jobs of the analysis at `index`, with all rounds' permutations joined."""
        analysis = study.analyses[index]
        folds = {}
        for job in sorted(job for job in results if job.analysis == index):
            result = results[job]
            if pipeline.title in result.folds:
                folds[job.repeat, job.fold] = result.folds[pipeline.title]
            elif result.more_null is not None and pipeline.title == analysis.primary.title:
                earlier = folds[job.repeat, job.fold]
                assert earlier.null is not None
                null = np.concatenate([earlier.null, result.more_null], axis=1)
                folds[job.repeat, job.fold] = replace(earlier, null=null)
        return cls(study, analysis, pipeline, folds)

    @cached_property
    def people(self) -> Array:
        """A mask over the cohort: who is scored."""
        return self.study.people_of(self.analysis, self.pipeline)

    @cached_property
    def sites(self) -> Array | None:
        """Everyone's site, if those who are scored come from more than one."""
        return self.study.cohort.sites_among(self.people)

    @property
    def dof(self) -> int:
        """The degrees of freedom of a mean over the folds. Regrouping the same few sites adds none."""
        return self.pipeline.folds - 1 if self.study.by_site else len(self.folds) - 1

    @cached_property
    def scores(self) -> Array:
        """Repeats × everyone × outputs; NaN for people outside."""
        return self._for_everyone([fold.scores for fold in self.folds.values()], np.float64)

    @cached_property
    def probabilities(self) -> Array | None:
        """Repeats × those who are scored × class codes; None if the pipeline has none."""
        by_fold = [fold.probabilities for fold in self.folds.values() if fold.probabilities is not None]
        return self._for_everyone(by_fold, np.float64)[:, self.people] if by_fold else None

    def _for_everyone(self, by_fold: Sequence[Array], dtype: type) -> Array:
        """Repeats × everyone × …, from each fold's test people × …."""
        n_repeats = max(repeat for repeat, _ in self.folds) + 1
        values: Array = np.full((n_repeats, len(self.people), *by_fold[0].shape[1:]), np.nan, dtype)
        for ((repeat, _), fold), own in zip(self.folds.items(), by_fold, strict=True):
            values[repeat, fold.rows] = own
        return values

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each metric's mean over the folds, with its uncertainty."""
        by_fold = []
        for result in self.folds.values():
            sites = None if self.sites is None else self.sites[result.rows]
            by_fold.append(held_out_metrics(result.scores, self.analysis.y[result.rows], sites))
        return {name: self._estimate(name, *np.transpose([fold[name] for fold in by_fold])) for name in METRICS}

    def _estimate(self, name: str, values: Array, weights: Array) -> Estimate:
        cases = most_cases(name, self.analysis.y[self.people])
        if name == "auc_within_site":
            cases = min(cases, max(weights.sum(), 1))
        return Estimate.over_folds(values, weights, self.pipeline.folds, self.dof, cases)

    @cached_property
    def assessment(self) -> Assessment:
        """The scores against the covariates: by permutation if the pipeline was permuted, else by a t-test."""
        adjustment = self.study.adjustment(self.analysis, self.pipeline)
        assessment = assess(
            adjustment, self.scores[:, adjustment.rows], self.estimates["auc"], self.analysis.y[self.people]
        )
        labels = self.study.null_labels.get((self.analysis.contrast, self.pipeline.title))
        if labels is None:
            return assessment
        by_fold = [fold.null for fold in self.folds.values() if fold.null is not None]
        scores = self._for_everyone(by_fold, np.float32)[:, adjustment.rows]
        null = null_association(adjustment, scores, labels[adjustment.rows, : scores.shape[2]])
        return assessment.tested_by(null, stops_early=self.pipeline.stops_early)

    def row(self) -> Row:
        """The pipeline's row of results.tsv."""
        counts = [fold.n_selected for fold in self.folds.values() if fold.n_selected is not None]
        width = sum(self.study.cohort.blocks[name].width for name in self.pipeline.blocks)
        if not self.pipeline.blocks:
            width = self.study.cohort.baseline_features(self.study.confounds).shape[1]
        chances = self.probabilities
        return {
            **self.pipeline.identity,
            "primary": self.pipeline.role == PRIMARY,
            **result_columns(self.estimates, self.assessment),
            "role": self.pipeline.role,
            "blocks": " ".join(self.pipeline.blocks) or "covariates",
            "n_features": int(np.median(counts)) if counts else width,
            "folds": self.pipeline.folds,
            "repeats": len(self.scores),
            **({} if chances is None else calibration_columns(chances, self.analysis.y[self.people])),
        }

    def confusion(self, among: Array | None = None) -> Array:
        """Mean counts over the repeats."""
        people = self.people if among is None else self.people & among
        return np.mean([metrics.confusion(scores[people], self.analysis.y[people]) for scores in self.scores], axis=0)

    def subgroup_auc(self, among: Array) -> float:
        """From pairs within one fold, since scores of different folds come from different models."""
        members = np.flatnonzero(self.people & among)
        by_repeat = []
        for scores, folds in zip(self.scores, self.analysis.assignments[self.pipeline.folds]):
            by_repeat.append(metrics.auc(scores[members], self.analysis.y[members], folds[members]))
        return float(metrics.weighted_mean(*np.transpose(by_repeat)))

    def by_count(self) -> pd.DataFrame:
        """Test scores at each number of selected features; empty without a selector."""
        folds = list(self.folds.values())
        rows = []
        for index, count in enumerate(folds[0].counts):
            accuracies, aucs = [], []
            for fold in folds:
                assert fold.scores_by_count is not None
                scores = fold.scores_by_count[index]
                y = self.analysis.y[fold.rows]
                accuracies.append(metrics.threshold_metrics(metrics.confusion(scores, y))["accuracy"])
                aucs.append(metrics.auc(scores, y))
            rows.append(
                {
                    "n_features": count,
                    "accuracy": np.mean(accuracies),
                    "accuracy_sd": np.std(accuracies, ddof=1),
                    "auc": float(metrics.weighted_mean(*np.transpose(aucs))),
                    "chosen": np.mean([fold.n_selected == count for fold in folds]),
                }
            )
        return pd.DataFrame(rows)


def next_round(study: Study, results: Mapping[Job, JobResult]) -> list[Job]:
    """The jobs that draw more permutations for each primary whose test has not stopped yet."""
    jobs = []
    for index, analysis in enumerate(study.analyses):
        primary = analysis.primary
        is_sequential = primary.stops_early and (analysis.contrast, primary.title) in study.null_labels
        if is_sequential and math.isnan(Scored.of(study, index, primary, results).assessment.p):
            done = [job for job in results if (job.analysis, job.n_folds) == (index, primary.folds)]
            following = max(job.round for job in done) + 1
            jobs += [replace(job, round=following) for job in done if job.round == 0]
    return jobs


def most_cases(metric: str, y: Array) -> float:
    """How many independent yes-or-no outcomes a metric can rest on at most."""
    sizes = np.bincount(y)
    if len(sizes) == 2 and metric in ("sensitivity", "specificity", "ppv", "npv"):
        return float(sizes[int(metric in ("sensitivity", "ppv"))])
    return float(len(y) if metric == "accuracy" else len(sizes) ** 2 / np.sum(1 / sizes))
