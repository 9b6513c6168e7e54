"""How often the verdict is wrong, either way, and how often the interval is right."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import cohorts, inputs, measure
from bidsapp.evaluation import splits
from bidsapp.evaluation.cohort import Cohort, FeatureBlock
from bidsapp.evaluation.comparisons import compare
from bidsapp.evaluation.metrics import auc
from bidsapp.evaluation.nested import Job, jobs_of, run_job
from bidsapp.evaluation.scoring import Scored
from bidsapp.evaluation.similarity import same_people
from bidsapp.evaluation.study import PRIMARY, Analysis, Contrast, Pipeline, Study
from bidsapp.evaluation.verdict import verdict
from bidsapp.features.family import parse_block_name
from bidsapp.group.clinical import ClinicalData
from bidsapp.group.people import Participant
from bidsapp.group.pipelines import with_the_clinic
from bidsapp.phenotypes.covariate_columns import categorical, read_covariate
from bidsapp.phenotypes.covariates import DECLARED
from bidsapp.phenotypes.tables import Phenotypes, Visit
from bidsapp.workers import run_all

COHORTS, SIZES = 200, (60, 300)
PERMUTATIONS = 199  # a fifth of the default, for time's sake; the test's level does not depend on it
CONTRAST = Contrast(("AD", "HC"), (("AD",), ("HC",)))
Line = tuple[str, ...]


class Outcome(NamedTuple):
    verdict: str
    auc: float
    adjusted_auc: float


def covariates_of(sample: cohorts.Sample) -> pd.DataFrame:
    """Written as a study's tables, and read as the group level reads them."""
    labels = [str(number) for number in range(len(sample.scans))]
    with tempfile.TemporaryDirectory() as folder:
        for name, columns in ("participants.tsv", sample.table), ("phenotype/demographics.tsv", sample.phenotype):
            (path := Path(folder, name)).parent.mkdir(exist_ok=True)
            pd.DataFrame({"participant_id": labels, **columns}).to_csv(path, sep="\t", index=False, na_rep="n/a")
        phenotypes = Phenotypes(Path(folder), (), labels, labels[:1])
    visits = [Visit(label, "") for label in labels]
    frame = pd.DataFrame({name: read_covariate(phenotypes, each, visits).values for name, each in DECLARED.items()})
    return frame.dropna(axis="columns", how="all")


def cohort_of(pool: cohorts.Pool, scans: np.ndarray, is_patient: np.ndarray, covariates: pd.DataFrame) -> Cohort:
    regions, everyone = tuple(map(str, range(pool.features["embedding:Toy"].shape[1]))), np.ones(len(scans), bool)
    blocks = {
        name: FeatureBlock(*parse_block_name(name), values[scans], everyone, regions)
        for name, values in pool.features.items()
    }
    return Cohort(scans.astype(str), scans.astype(str), np.where(is_patient, "AD", "HC"), covariates, blocks)


def study_of(sample: cohorts.Sample, seed: int, permutations: int = PERMUTATIONS) -> Study:
    """The default primary pipeline and folds, with rescans left out as the group level does."""
    covariates, kept = covariates_of(sample), np.ones(len(sample.scans), bool)
    kept[[pair[1] for pair in same_people(sample.pool.features["gsrcov:Toy"][sample.scans], covariates)]] = False
    cohort = cohort_of(
        sample.pool, sample.scans[kept], sample.is_patient[kept], covariates[kept].reset_index(drop=True)
    )
    y, blocks = CONTRAST.encode(cohort.diagnoses), tuple(cohort.blocks)
    pipeline = Pipeline("fused", "none", "ridge", blocks, blocks, 5, PRIMARY, permutations=permutations)
    analysis = Analysis(CONTRAST, y, (pipeline,), {5: splits.assign_people(y, y * 0, 5, 5, seed)})
    return Study(cohort, (analysis,), seed=seed)


def cross_validated(study: Study) -> Scored:
    results = {job: run_job(study, job) for job in jobs_of(study) if job.n_folds}
    return Scored.of(study, 0, study.analyses[0].pipelines[0], results)


def outcome_of(study: Study) -> Outcome:
    result = cross_validated(study).assessment
    return Outcome(verdict(result, CONTRAST.classes, ()).code, result.overall.value, result.adjusted.value)


def _simulated_outcome(draw: Callable[[np.random.Generator], cohorts.Sample], stream: int, seed: int) -> Outcome:
    rng = np.random.default_rng([stream, seed])
    while np.bincount((sample := draw(rng)).is_patient, minlength=2).min() < 8:
        pass  # the group level refuses so small a class
    return outcome_of(study_of(sample, seed))


def _outcomes(draw: Callable[[np.random.Generator], cohorts.Sample], stream: int) -> pd.DataFrame:
    return pd.DataFrame(run_all(partial(_simulated_outcome, draw, stream), range(COHORTS), 2, "Cohorts"))


def _summary(outcomes: pd.DataFrame) -> Line:
    counts = Counter(outcomes.verdict)
    verdicts = ("evidence", "weak evidence", "explained by confounds", "inconclusive", "no evidence")
    means = (f"{mean:.2f}".replace("nan", "n/a") for mean in (outcomes.auc.mean(), outcomes.adjusted_auc.mean()))
    return (*means, *(str(counts[name]) for name in verdicts))


def _in_setting(setting: cohorts.Setting, n: int, abide: Path, rng: np.random.Generator) -> cohorts.Sample:
    return setting(rng, n, abide)


def no_effect(context: measure.Context) -> Iterator[Line]:
    """Targets: evidence or weak evidence in at most 10% of any row, and 6% of all."""
    everything = []
    for n in SIZES:
        for stream, (title, setting) in enumerate(cohorts.NO_EFFECT.items(), n):
            everything.append(_outcomes(partial(_in_setting, setting, n, context.abide), stream))
            yield title, str(n), *_summary(everything[-1])
    yield "All of those", "", *_summary(pd.concat(everything))


def real_effect(_: measure.Context) -> Iterator[Line]:
    """Target: explained by confounds in at most 2% of any row."""
    for n, strength in (60, 1.2), (60, 2.5), (300, 0.6):
        for imbalance in ("age", "sex"):
            outcomes = _outcomes(partial(cohorts.real_effect, n=n, strength=strength, imbalance=imbalance), n)
            yield f"A real effect, beside an unrelated imbalance of {imbalance}", str(n), *_summary(outcomes)


def _at_random_sites(study: Study, seed: int) -> Outcome:
    sites = np.random.default_rng(seed).permutation(len(study.cohort.people)) % 57
    covariates = study.cohort.covariates.assign(site=categorical(list(map(str, sites))))
    return outcome_of(replace(study, cohort=replace(study.cohort, covariates=covariates)))


def many_sites(context: measure.Context) -> Iterator[Line]:
    """Target: evidence in at least 18 of 20."""
    people = pd.read_csv(context.abide / "participants.tsv", sep="\t")
    labels = tuple(people.participant_id[people.site == "NYU"].str.removeprefix("sub-"))
    study = inputs.study_of(inputs.abide(context), participant_label=labels)
    study = replace(study, analyses=(replace(study.analyses[0], pipelines=study.analyses[0].pipelines[:1]),))
    outcomes = pd.DataFrame(run_all(partial(_at_random_sites, study), range(20), 2, "Draws"))
    yield "ABIDE's NYU people, dealt at random to 57 sites", str(len(study.cohort.people)), *_summary(outcomes)


def _shows_added_value(n: int, separation: float, seed: int) -> tuple[float, bool]:
    """The clinical model's AUC, and whether images of pure noise seem to add to it."""
    rng = np.random.default_rng([n, seed])
    is_patient, pool = np.arange(n) % 2 == 0, cohorts.simulated_pool()
    study = study_of(cohorts.Sample(pool, rng.permutation(cohorts.POOL_SIZE)[:n], is_patient, {}), seed, 0)
    (analysis,), cohort = study.analyses, study.cohort
    values = pd.DataFrame(rng.normal(size=(len(analysis.y), 3)), cohort.people, ["age", "APOE4", "MMSE"])
    values["MMSE"] -= separation * analysis.y
    block = ClinicalData(values).block([Participant(label) for label in cohort.people])
    pipelines = tuple(with_the_clinic(analysis.primary, {block.name: block.present}))
    cohort = replace(cohort, blocks={**cohort.blocks, block.name: block})
    study = replace(study, cohort=cohort, analyses=(replace(analysis, pipelines=pipelines),))
    results = {job: run_job(study, job) for job in jobs_of(study) if job.n_folds}
    alone, both = (Scored.of(study, 0, pipeline, results) for pipeline in pipelines)
    return alone.estimates["auc"].value, compare(both, alone)["auc_difference_low"] > 0


def added_value(_: measure.Context) -> Iterator[Line]:
    """Target: at most 5% of any row."""
    for n, separation in product((60, 200), (0.0, 0.5, 1.5)):
        draws = run_all(partial(_shows_added_value, n, separation), range(COHORTS), 2, "Cohorts")
        clinical_auc, share = np.mean(list(draws), axis=0)
        yield f"Images of pure noise show added value in {share:.1%}", str(n), f"{clinical_auc:.2f}"


def _covers(strength: float, seed: int) -> tuple[float, bool]:
    """The true AUC of the cohort's final model, on the rest of the pool; and whether the interval covers it."""
    rng = np.random.default_rng(seed)
    everyone = cohorts.real_effect(rng, cohorts.POOL_SIZE, strength)
    n, table = SIZES[0], {"age": everyone.table["age"][: SIZES[0]]}
    study = study_of(cohorts.Sample(everyone.pool, everyone.scans[:n], everyone.is_patient[:n], table), seed, 0)
    others = cohort_of(everyone.pool, everyone.scans[n:], everyone.is_patient[n:], pd.DataFrame())
    model = run_job(study, Job(0)).models[study.analyses[0].primary.title]
    truth = auc(model.scores(others, np.arange(len(others.people))), everyone.is_patient[n:].astype(int))[0]
    low, high = cross_validated(study).estimates["auc"].interval
    return truth, low <= truth <= high


def coverage(_: measure.Context) -> Iterator[Line]:
    for strength in (1.0, 2.0):
        truth, covered = np.mean(list(run_all(partial(_covers, strength), range(COHORTS), 2, "Cohorts")), axis=0)
        yield f"The 95% interval covers the true AUC in {covered:.1%}", str(SIZES[0]), f"{truth:.2f}"


if __name__ == "__main__":
    from benchmarks import calibration  # workers find these functions under this name, not under __main__

    header = ["Cohorts", "People", "Mean AUC", "Adjusted", "Evidence", "Weak", "Explained", "Inconclusive", "None"]
    cases = [calibration.no_effect, calibration.real_effect, calibration.many_sites, calibration.coverage]
    cases.append(calibration.added_value)
    measure.main(__doc__, header, {case.__name__.replace("_", "-"): case for case in cases})
