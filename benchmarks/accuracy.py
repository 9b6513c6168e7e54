"""Accuracy on ABIDE: real signal, shuffled diagnoses, and the primary pipeline against the standard."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import joblib
import numpy as np

from benchmarks import inputs, measure
from benchmarks.group_ratios import primary_alone
from benchmarks.standard import standard_on_files
from bidsapp.arrays import Array
from bidsapp.evaluation import splits
from bidsapp.evaluation.metrics import auc
from bidsapp.evaluation.nested import Job, jobs_of, run_job
from bidsapp.evaluation.statistics import corrected_t_test
from bidsapp.evaluation.study import Study
from bidsapp.workers import run_all

# A cohort of a size that single studies have.
CONFIRMATION_SITES = ("CMU", "MAX_MUN", "NYU", "OLIN")
Row = tuple[object, ...]


def _fold_aucs(study: Study, job: Job) -> tuple[Job, list[float]]:
    y = study.analyses[0].y
    results = run_job(study, job).folds
    in_order = [results[pipeline.title] for pipeline in study.analyses[0].pipelines]
    return job, [auc(result.scores, y[result.rows])[0] for result in in_order]


def fold_aucs(study: Study) -> Array:
    """Folds × pipelines."""
    jobs = [job for job in jobs_of(study) if job.n_folds]
    results = dict(run_all(partial(_fold_aucs, study), jobs, 2, "Folds"))
    return np.array([results[job] for job in jobs])


def signal(context: measure.Context) -> Iterator[Row]:
    folders = inputs.abide(context)
    for options in {}, {"features": ("embedding",), "classifiers": ("relm",)}:
        study = primary_alone(inputs.study_of(folders, **options))
        yield f"{study.analyses[0].pipelines[0].title}, 5 × 5 folds", f"{fold_aucs(study).mean():.3f}", "", ""


def shuffled_aucs(study: Study) -> Array:
    """Each pipeline's mean AUC over ten shuffles of the diagnoses, each with 5 × 5 folds."""
    analysis, rng, means = study.analyses[0], np.random.default_rng(0), []
    for seed in range(10):
        y = rng.permutation(analysis.y)
        shuffled = replace(analysis, y=y, assignments={5: splits.assign_people(y, y * 0, 5, 5, seed)})
        means.append(fold_aucs(replace(study, analyses=(shuffled,))).mean(axis=0))
    return np.mean(means, axis=0)


def shuffles(context: measure.Context) -> Iterator[Row]:
    study = inputs.study_of(inputs.abide(context), permutations=0)
    pipelines = tuple(each for each in study.analyses[0].pipelines if each.classifier in ("ridge", "relm"))
    means = shuffled_aucs(replace(study, analyses=(replace(study.analyses[0], pipelines=pipelines),)))
    for pipeline, mean in zip(pipelines, means):
        yield f"{pipeline.title}, mean of ten shuffles of the diagnoses", f"{mean:.3f}", "", ""


def _standard_auc(
    context: measure.Context, people: Array, y: Array, task: tuple[int, Array, Array]
) -> tuple[int, float]:
    number, train, test = task
    kept = joblib.Memory(context.scratch / "standard", verbose=0).cache(standard_on_files)
    scores = kept(context.abide, people.tolist(), y.tolist(), train.tolist(), test.tolist())
    return number, auc(scores[:, None], y[test])[0]


def _against_the_standard(title: str, study: Study, context: measure.Context) -> Row:
    (analysis,), ours = study.analyses, fold_aucs(study)[:, 0]
    ((n_folds, assignment),) = analysis.assignments.items()
    pairs = [(folds >= 0) & [folds != fold, folds == fold] for folds in assignment for fold in range(n_folds)]
    tasks = [(number, *map(np.flatnonzero, pair)) for number, pair in enumerate(pairs)]
    rate = partial(_standard_auc, context, study.cohort.people, analysis.y)
    theirs = np.array([value for _, value in sorted(run_all(rate, tasks, 2, "Folds"))])
    gap, low, high, _ = corrected_t_test(ours - theirs, n_folds, n_folds - 1 if study.by_site else len(ours) - 1)
    return title, f"{ours.mean():.3f}", f"{theirs.mean():.3f}", f"{gap:+.3f} ({low:+.3f} to {high:+.3f})"


def standard(context: measure.Context) -> Iterator[Row]:
    folders = inputs.abide(context)
    everyone = inputs.study_of(folders, repeats=10)
    confirming = tuple(everyone.cohort.people[np.isin(everyone.cohort.sites, CONFIRMATION_SITES)].tolist())
    for title, study in {
        "All sites, 10 × 5 shared folds": everyone,
        "All sites, leaving out one site at a time": inputs.study_of(folders, cv="site", folds=100, repeats=1),
        "All sites, in five groups of whole sites": inputs.study_of(folders, cv="site", repeats=1),
        "Confirmation sites alone, 10 × 5 shared folds": inputs.study_of(
            folders, repeats=10, participant_label=confirming
        ),
    }.items():
        yield _against_the_standard(title, primary_alone(study), context)


if __name__ == "__main__":
    header = ["Analysis of ABIDE", "AUC", "The standard's AUC", "Difference (95% interval)"]
    measure.main(__doc__, header, {"signal": signal, "shuffles": shuffles, "standard": standard})
