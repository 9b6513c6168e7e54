"""Cohorts in which the truth is known. The images are simulated, except where a pool says ABIDE.

A pool is many people's features, with what shaped them. A setting draws people from a pool, and gives them labels and
the tables that a study would have.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from bidsapp.arrays import Array
from bidsapp.features.connectome import (
    fisher_z,
    log_covariance,
    log_covariance_with_amplitudes,
    log_covariance_without_global_signal,
    pool_runs,
    relative_amplitudes,
)
from bidsapp.features.embedding import embed, strongest_edges
from bidsapp.io.tables import read_matrix
from bidsapp.settings import Node2Vec

REGIONS, NETWORKS, POOL_SIZE = 16, 4, 3000
_FAMILIES = ("edges", "logcov", "gsrcov", "ampcov", "embedding")
_WALKS = Node2Vec(dimensions=4)
_FULL_RUN = 100  # volumes
Generator = np.random.Generator


@dataclass(frozen=True)
class Pool:
    features: dict[str, Array]  # by block: scans × …
    traits: pd.DataFrame  # by scan; `person` says whose it is


@dataclass(frozen=True)
class Sample:
    pool: Pool
    scans: Array  # rows of the pool
    is_patient: Array
    table: dict[str, Array]  # the columns of participants.tsv
    phenotype: dict[str, Array] = field(default_factory=dict)  # those of phenotype/demographics.tsv


def features_of(all_series: list[Array]) -> dict[str, Array]:
    """The blocks of the primary pipeline, from each scan's volumes × regions."""
    rows = []
    for series in all_series:
        pooled, upper = pool_runs([series]), np.triu_indices(series.shape[1], 1)
        matrices = [fisher_z(pooled), log_covariance(pooled), log_covariance_without_global_signal(pooled)]
        matrices.append(log_covariance_with_amplitudes(pooled * relative_amplitudes([series])))
        rows.append([*(matrix[upper] for matrix in matrices), embed(strongest_edges(matrices[0], _WALKS), _WALKS)])
    return {f"{family}:Toy": np.array(values, np.float32) for family, values in zip(_FAMILIES, zip(*rows))}


def simulated_series(rng: Generator, loadings: Array, n_volumes: int = 100, memory: float = 0.0) -> Array:
    """Four networks, a global signal and noise. `loadings` (regions × networks) are added to the usual ones."""
    usual = 0.8 * np.kron(np.eye(NETWORKS), np.ones((len(loadings) // NETWORKS, 1)))
    networks = lfilter([1], [1, -memory], rng.normal(size=(n_volumes, NETWORKS)), axis=0)
    noise = 0.4 * rng.normal(size=(n_volumes, 1)) + rng.normal(size=(n_volumes, len(loadings)))
    return networks @ (usual + loadings).T + noise


@cache
def simulated_pool(*causes: str) -> Pool:
    """People whose images follow `causes`, and nothing else that a study records."""
    rng, person = np.random.default_rng(len(causes)), np.arange(POOL_SIZE)
    traits = pd.DataFrame({name: rng.normal(size=POOL_SIZE) for name in ("age", "motion", "disease")})
    traits = traits.assign(person=person, site=person // 3, scanner=rng.integers(2, size=POOL_SIZE))
    traits["volumes"] = (140 - 18 * np.exp(0.6 * traits.motion)).clip(55).round() if "volumes" in causes else 100
    traits["slow"] = rng.integers(2, size=POOL_SIZE)

    loadings = rng.normal(0, 0.15, (POOL_SIZE, REGIONS, NETWORKS))
    couplings = {
        "age": traits.age,
        "age squared": traits.age**2 - 1,
        "motion": traits.motion,
        "disease": traits.disease,
    }
    for number, (cause, strength) in enumerate(couplings.items()):
        if cause in causes:  # one network's regions follow the next network too
            loadings[:, 4 * number : 4 * number + 4, (number + 1) % 4] += 0.35 * strength.to_numpy()[:, None]
    for cause, spread in ("site", 0.2), ("scanner", 0.25):
        if cause in causes:
            loadings += rng.normal(0, spread, loadings.shape)[traits[cause]]
    memories = np.where(traits.slow, 0.2, 0.7) * ("repetition time" in causes)
    series = [simulated_series(rng, *each) for each in zip(loadings, traits.volumes.astype(int), memories)]
    return Pool(features_of(series), traits)


@cache
def rescanned_pool() -> Pool:
    """Two scans of each person, in rows 2i and 2i + 1. People differ as much as their scans can show."""
    rng = np.random.default_rng(0)
    loadings = np.repeat(rng.normal(0, 0.4, (POOL_SIZE // 2, REGIONS, NETWORKS)), 2, axis=0)
    series = [simulated_series(rng, own, 200) for own in loadings]
    return Pool(features_of(series), pd.DataFrame({"person": np.arange(POOL_SIZE) // 2}))


@cache
def shortened_pool(abide: Path) -> Pool:
    """Every third region of ABIDE's real series, whole, halved, and with four random losses of volumes."""
    rng, series, traits = np.random.default_rng(0), [], []
    for person, path in enumerate(sorted(abide.glob("sub-*/func/*_timeseries.tsv"))):
        values = read_matrix(path)[1][:, ::3]
        if len(values) >= _FULL_RUN and np.isfinite(values).all():
            losses = np.minimum(rng.exponential(18, 4), 50).astype(int)
            for kind, volumes in [
                ("whole", _FULL_RUN),
                ("half", _FULL_RUN // 2),
                *(("cut", _FULL_RUN - losses[n]) for n in range(4)),
            ]:
                series.append(values[:volumes])
                traits.append({"person": person, "kind": kind, "volumes": volumes})
    return Pool(features_of(series), pd.DataFrame(traits))


def _drawn(pool: Pool, rng: Generator, n: int, by: str = "person") -> pd.DataFrame:
    """The traits of `n` scans, drawn as whole groups."""
    order = rng.permutation(pool.traits[by].max() + 1)[pool.traits[by]]
    return pool.traits.iloc[np.argsort(order, kind="stable")[:n]]


def _sample(pool: Pool, drawn: pd.DataFrame, rng: Generator, log_odds: object, **columns: object) -> Sample:
    """Every study also has an age, a sex and a head size that shape nothing, unless `columns` say otherwise."""
    n = len(drawn)
    table = {"age": rng.normal(72, 7, n).round(1), "sex": rng.choice(["F", "M"], n), "ICV": rng.normal(1500, 150, n)}
    table |= {name: np.asarray(values) for name, values in columns.items()}
    return Sample(pool, drawn.index.to_numpy(), rng.random(n) < expit(np.asarray(log_odds, float)), table)


def _years(drawn: pd.DataFrame) -> Array:
    return (72 + 7 * drawn.age).round(1).to_numpy()


def _millimetres(drawn: pd.DataFrame) -> Array:
    return (0.12 * np.exp(0.6 * drawn.motion)).round(3).to_numpy()


def nothing(rng: Generator, n: int, _: Path) -> Sample:
    pool = simulated_pool("age")
    return _sample(pool, _drawn(pool, rng, n), rng, 0)


def _shorter_runs(rng: Generator, n: int, abide: Path, share: float) -> Sample:
    pool = shortened_pool(abide)
    people = rng.choice(pool.traits.person.unique(), n, replace=False)
    chosen = pd.DataFrame({"person": people, "kind": rng.choice(["whole", "half"], n)})
    drawn = pool.traits.reset_index().merge(chosen).set_index("index")
    log_odds = np.log(share / (1 - share)) * np.where(drawn.kind == "half", 1, -1)
    return _sample(pool, drawn, rng, log_odds, n_volumes=drawn.volumes)


def all_shorter(rng: Generator, n: int, abide: Path) -> Sample:
    return _shorter_runs(rng, n, abide, 1 - 1e-9)


def nearly_all_shorter(rng: Generator, n: int, abide: Path) -> Sample:
    return _shorter_runs(rng, n, abide, 0.95)


def more_volumes_lost(rng: Generator, n: int, abide: Path) -> Sample:
    pool = shortened_pool(abide)
    one_each = pool.traits[pool.traits.kind == "cut"].groupby("person").sample(random_state=rng)
    drawn = one_each.sample(n, random_state=rng)
    return _sample(pool, drawn, rng, (_FULL_RUN - drawn.volumes - 15) / 7, n_volumes=drawn.volumes)


def repetition_time(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("repetition time"), rng, n)
    return _sample(pool, drawn, rng, 3 * drawn.slow - 1.5, TR=np.where(drawn.slow, 3.0, 0.8))


def _older_patients(rng: Generator, n: int) -> Sample:
    drawn = _drawn(pool := simulated_pool("age"), rng, n)
    return _sample(pool, drawn, rng, 1.5 * drawn.age, age=_years(drawn))


def age_partly_missing(rng: Generator, n: int, _: Path) -> Sample:
    sample = _older_patients(rng, n)
    sample.table["age"] = np.where(rng.random(n) < 0.25, rng.choice([np.nan, -4, 999], n), sample.table["age"])
    return sample


def age_missing_for_controls(rng: Generator, n: int, _: Path) -> Sample:
    sample = _older_patients(rng, n)
    sample.table["age"] = np.where(sample.is_patient, sample.table["age"], np.nan)
    return sample


def age_in_phenotype_folder(rng: Generator, n: int, _: Path) -> Sample:
    sample = _older_patients(rng, n)
    sample.phenotype["age_at_visit"] = sample.table.pop("age")
    return sample


def curved_age(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("age squared"), rng, n)
    return _sample(pool, drawn, rng, 1.2 * (drawn.age**2 - 1), age=_years(drawn))


def log_motion(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("motion"), rng, n)
    return _sample(pool, drawn, rng, 1.5 * drawn.motion, mean_fd=_millimetres(drawn))


def age_within_sites(rng: Generator, n: int, _: Path) -> Sample:
    """Patients are older at both sites, but most come from the site with the younger people."""
    pool = simulated_pool("age", "scanner")
    is_sorted = (pool.traits.age + 0.7 * rng.normal(size=POOL_SIZE) > 0) == pool.traits.scanner
    drawn = pool.traits[is_sorted].sample(n, random_state=rng)
    log_odds = 1.5 * drawn.age - np.where(drawn.scanner, 1.5, -1.5)
    return _sample(pool, drawn, rng, log_odds, age=_years(drawn), site=drawn.scanner)


def manufacturer(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("scanner"), rng, n)
    column = {str(rng.choice(["scanner", "Manufacturer"])): np.where(drawn.scanner, "Siemens", "Philips")}
    return _sample(pool, drawn, rng, 2.8 * drawn.scanner - 1.4, **column)


def rescans(rng: Generator, n: int, _: Path) -> Sample:
    """A third of the people come twice, with one diagnosis."""
    people = rng.choice(POOL_SIZE // 2, 3 * n // 4, replace=False)
    twice = np.r_[: len(people), : n - len(people)]
    first = _sample(pool := rescanned_pool(), pool.traits.iloc[2 * people], rng, 0)
    scans = first.scans[twice] + (np.arange(n) >= len(people))
    return Sample(pool, scans, first.is_patient[twice], {name: values[twice] for name, values in first.table.items()})


def small_sites(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("site"), rng, n, by="site")
    return _sample(pool, drawn, rng, rng.normal(0, 2, POOL_SIZE)[drawn.site], site=drawn.site)


def everything(rng: Generator, n: int, _: Path) -> Sample:
    pool = simulated_pool("age", "motion", "volumes", "repetition time", "site", "scanner")
    drawn = _drawn(pool, rng, n, by="site")
    log_odds = 0.8 * (drawn.age + drawn.motion + drawn.scanner - drawn.slow + rng.normal(size=POOL_SIZE)[drawn.site])
    columns = {"site": drawn.site, "scanner": drawn.scanner, "TR": np.where(drawn.slow, 3.0, 0.8)}
    age = np.where(rng.random(n) < 0.1, np.nan, _years(drawn))
    return _sample(pool, drawn, rng, log_odds, age=age, mean_fd=_millimetres(drawn), n_volumes=drawn.volumes, **columns)


def few_patients(rng: Generator, n: int, _: Path) -> Sample:
    drawn = _drawn(pool := simulated_pool("age", "motion", "volumes"), rng, n)
    columns = {"age": _years(drawn), "mean_fd": _millimetres(drawn), "n_volumes": drawn.volumes}
    return _sample(pool, drawn, rng, 1.2 * (drawn.age + drawn.motion) - 1.6, **columns)


def real_effect(rng: Generator, n: int, strength: float, imbalance: str = "") -> Sample:
    """The images follow the disease. Patients are older, or mostly men, but neither shows in the images."""
    drawn = _drawn(pool := simulated_pool("disease"), rng, n)
    sample = _sample(pool, drawn, rng, strength * drawn.disease)
    if imbalance == "age":
        sample.table["age"] = (rng.normal(68, 6, n) + 8 * sample.is_patient).round(1)
    if imbalance == "sex":
        sample.table["sex"] = np.where(rng.random(n) < np.where(sample.is_patient, 0.8, 0.2), "M", "F")
    return sample


Setting = Callable[[Generator, int, Path], Sample]
NO_EFFECT: dict[str, Setting] = {
    "Diagnosis goes with nothing": nothing,
    "Every patient's run is half as long (ABIDE's series)": all_shorter,
    "The same for 95% of patients and 5% of controls": nearly_all_shorter,
    "Patients lose more volumes (ABIDE's series)": more_volumes_lost,
    "Most patients have another repetition time": repetition_time,
    "Age, which a quarter lack or have as -4 or 999": age_partly_missing,
    "Age, which all controls lack": age_missing_for_controls,
    "Age, as `age_at_visit` in `phenotype/`": age_in_phenotype_folder,
    "Age, along a curve": curved_age,
    "Age, matched overall but not within sites": age_within_sites,
    "Log motion": log_motion,
    "`scanner` or `Manufacturer`": manufacturer,
    "A third of the people were scanned twice": rescans,
    "Sites of three": small_sites,
    "Age, motion and volumes; a quarter are patients": few_patients,
    "Age (a tenth missing), motion, volumes, repetition time, scanner and sites of three": everything,
}
