"""The primary against the best of its own blocks, and what a block of pure noise costs it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import inputs, measure
from benchmarks.accuracy import Row
from bidsapp.evaluation.cohort import FeatureBlock
from bidsapp.evaluation.contributions import block_table
from bidsapp.evaluation.nested import Job, JobResult, jobs_of, run_job
from bidsapp.evaluation.scoring import Scored
from bidsapp.evaluation.study import Analysis, Study
from bidsapp.features.family import load_family
from bidsapp.workers import run_all

_NOISE_WIDTHS = (10, 100, 100, 1000)


def _run(study: Study, job: Job) -> tuple[Job, JobResult]:
    return job, run_job(study, job)


def _scored(study: Study, analysis: Analysis, noise: FeatureBlock | None = None) -> Scored:
    primary = replace(analysis.primary, permutations=0)
    if noise:
        primary = replace(primary, blocks=(*primary.blocks, noise.name))
        study = replace(study, cohort=replace(study.cohort, blocks={**study.cohort.blocks, noise.name: noise}))
    study = replace(study, analyses=(replace(analysis, pipelines=(primary,)),), with_learning_curve=False)
    jobs = [job for job in jobs_of(study) if job.n_folds]
    return Scored.of(study, 0, primary, dict(run_all(partial(_run, study), jobs, 2, "Folds")))


def _noise(n_people: int, width: int, seed: int) -> FeatureBlock:
    values = np.random.default_rng(seed).normal(size=(n_people, width, 1))
    return FeatureBlock(load_family("table"), "noise", values, np.ones(n_people, bool), tuple(map(str, range(width))))


def _studies(context: measure.Context) -> Iterator[tuple[str, Study]]:
    yield "OASIS-1", inputs.oasis(context)
    yield "IXI", inputs.study_of(inputs.ixi(context), label_column="band", contrast=("older:middle", "middle:younger"))
    yield "IXI", inputs.study_of(inputs.ixi(context), label_column="sex", contrast=("M:F",))
    for seed in (0, 1):
        yield f"IXI with simulated atrophy, draw {seed + 1}", inputs.study_of(inputs.atrophied_ixi(context, seed))
    yield "ABIDE", inputs.study_of(inputs.abide(context))
    yield "The simulated demo", inputs.study_of(inputs.simulated_cohort(context, 60))


def cohorts(context: measure.Context) -> Iterator[Row]:
    gaps, costs = [], []
    for name, study in _studies(context):
        for analysis in study.analyses:
            scored = _scored(study, analysis)
            primary, blocks = scored.estimates["auc"].value, block_table(scored).set_index("block").auc
            noises = [_noise(len(analysis.y), width, seed) for seed, width in enumerate(_NOISE_WIDTHS)]
            with_noise = [_scored(study, analysis, noise).estimates["auc"].value for noise in noises]
            gaps.append(primary - blocks.max())
            costs.append(primary - np.mean(with_noise))
            best = f"{blocks.max():.3f} ({blocks.idxmax().split(':')[0]})"
            title = f"{name}, {analysis.contrast.name}"
            yield title, scored.people.sum(), f"{primary:.3f}", best, f"{gaps[-1]:+.3f}", f"{costs[-1]:+.3f}"
    yield "Mean", "", "", "", f"{np.mean(gaps):+.3f}", f"{np.mean(costs):+.3f}"


if __name__ == "__main__":
    header = ["5 × 5 folds", "People", "Primary", "Its best block", "Difference", "Cost of a block of noise"]
    measure.main(__doc__, header, {"cohorts": cohorts})
