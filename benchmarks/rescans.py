"""How often strangers are taken for one person, and one person is missed, on real scans."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import ndimage

from benchmarks import measure
from bidsapp.arrays import Array
from bidsapp.atlases.builtin import aal_on_common_grid
from bidsapp.atlases.templates import COMMON_GRID
from bidsapp.evaluation.similarity import Scaling, same_people
from bidsapp.evaluation.sketches import recognise, remember
from bidsapp.features.connectome import log_covariance_without_global_signal, pool_runs
from bidsapp.features.moments import RegionMoments
from bidsapp.io.images import read_volume
from bidsapp.io.tables import read_matrix
from bidsapp.settings import MomentOrders

Line = tuple[str, str, str]


def _gsrcov(all_series: list[Array]) -> Array:
    matrices = [log_covariance_without_global_signal(pool_runs([series])) for series in all_series]
    return np.array([matrix[np.triu_indices(len(matrix), 1)] for matrix in matrices], np.float32)


def _n_left_out(features: Array, covariates: pd.DataFrame) -> int:
    return len({pair[1] for pair in same_people(features, covariates)})


def _checks(first: Array, second: Array, covariates: pd.DataFrame, title: str, how: str) -> Iterator[Line]:
    """`first` and `second` are two scans of each person. A third of them come twice, or train the model."""
    n, third = len(first), len(first) // 3
    order = np.random.default_rng(0).permutation(n)
    first, second, covariates = first[order], second[order], covariates.iloc[order]
    pairs = same_people(np.vstack([first, second[:third]]), pd.concat([covariates, covariates[:third]]))
    yield title, f"{how}: found within a cohort", f"{sum(other - one == n for one, other, _ in pairs)} of {third}"
    known = recognise(remember(first[:third], "salt"), second, "salt")
    yield title, f"{how}: found by a saved model", f"{known[:third].sum()} of {third}"


def _strangers(features: Array, covariates: pd.DataFrame, title: str) -> Iterator[Line]:
    yield title, "Taken for a rescan within the cohort", f"{_n_left_out(features, covariates)} of {len(features)}"
    trained, others = features[::2], features[1::2]
    memory = remember(trained, "salt")
    yield title, "Taken for a training person", f"{recognise(memory, others, 'salt').sum()} of {len(others)}"

    bits = [np.unpackbits(np.frombuffer(bytes.fromhex(each), np.uint8)) for each in memory["sketches"]]
    guesses = np.array([np.resize(2.0 * own[: memory["n_bits"]] - 1, features.shape[1]) for own in bits])
    correlations = np.corrcoef(guesses * memory["signs"], Scaling.of(trained).deviations(trained))
    explained = np.mean(correlations[: len(trained), len(trained) :].max(axis=1) ** 2)
    yield title, "Variance of a person's features that their sketch's signs explain", f"{explained:.0%}"


def abide(context: measure.Context) -> Iterator[Line]:
    people = pd.read_csv(context.abide / "participants.tsv", sep="\t")
    series = [read_matrix(next(context.abide.glob(f"{each}/func/*.tsv")))[1] for each in people.participant_id]
    usable = [np.isnan(each[0]).mean() <= 0.2 for each in series]
    series, covariates = [each for each, ok in zip(series, usable) if ok], people.loc[usable, ["age", "sex", "site"]]
    features = _gsrcov(series)
    yield from _strangers(features, covariates, "ABIDE")

    covariates = covariates.reset_index(drop=True)
    draws = [covariates.groupby("site").sample(3, random_state=seed) for seed in range(50)]
    taken = sum(_n_left_out(features[draw.index], draw) for draw in draws)
    yield "ABIDE", "Taken for a rescan in 50 cohorts of three a site", f"{taken} of {sum(map(len, draws))}"
    known = recognise(remember(features, "salt"), _gsrcov([each.round(1) for each in series]), "salt")
    yield "ABIDE", "Exported again with one decimal: found by a saved model", f"{known.sum()} of {len(known)}"
    first = _gsrcov([each[: len(each) // 2 - 3] for each in series])
    second = _gsrcov([each[len(each) // 2 + 3 :] for each in series])
    yield from _checks(first, second, covariates, "ABIDE", "The other half of a run")


def ixi(context: measure.Context) -> Iterator[Line]:
    folder, rng = context.data / "ixi", np.random.default_rng(0)
    people = pd.read_csv(folder / "participants.tsv", sep="\t")
    moments = RegionMoments(aal_on_common_grid(), float(COMMON_GRID.zooms[0]), ("pct",), MomentOrders())
    first: list[Array] = []
    second: list[Array] = []
    for label in people.participant_id:
        grey = COMMON_GRID.resample(*read_volume(folder / f"maps/mwc1{label}_T1w.nii.gz"))
        noise = ndimage.gaussian_filter(rng.standard_normal(grey.shape, np.float32), 2)
        again = ndimage.shift(grey, rng.normal(0, 0.25, 3), order=1) * (1 + 0.05 * noise / noise.std())
        for features, values in (first, grey), (second, again):
            features.append(moments.magnitudes(moments.project(values), "pct").ravel())
    yield from _strangers(np.array(first), people[["sex"]], "IXI")
    how = "A simulated second scan (0.5 mm off, 5% smooth noise)"
    yield from _checks(np.array(first), np.array(second), people[["sex"]], "IXI", how)


if __name__ == "__main__":
    measure.main(__doc__, ["Data", "Check", "Result"], {"abide": abide, "ixi": ixi})
