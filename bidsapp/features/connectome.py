"""Connectivity matrices from denoised time series. A missing region is a row and column of NaN.

Series are volumes × regions, `standardised` is what `pool_runs` gives, and the matrices are regions × regions.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bidsapp.arrays import Array

_FIXED_SHRINKAGE = 0.3
_LARGEST_CORRELATION = 1 - 1e-7  # keeps the Fisher transform of identical regions finite


def has_signal(series: Array) -> Array:
    """Which columns are finite throughout and not constant."""
    with np.errstate(invalid="ignore"):
        varies = np.ptp(series, axis=0) > 1e-10 * np.abs(series).max(axis=0)
    return np.isfinite(series).all(axis=0) & varies


def pool_runs(runs: Sequence[Array]) -> Array:
    """Standardise each run and join them in time. A region missing from one run is missing."""
    present = np.all([has_signal(run) for run in runs], axis=0)
    n_volumes = sum(len(run) for run in runs)
    joined = np.full((n_volumes, len(present)), np.nan)
    kept = [run[:, present] for run in runs]
    joined[:, present] = np.vstack([(run - run.mean(axis=0)) / run.std(axis=0) for run in kept])
    return joined


def relative_amplitudes(runs: Sequence[Array]) -> Array:
    """(regions,): each one's SD over that of the run's median region, averaged over the runs' volumes."""
    present = np.all([has_signal(run) for run in runs], axis=0)
    deviations = [run[:, present].std(axis=0) for run in runs]
    amplitudes = np.full(len(present), np.nan)
    amplitudes[present] = np.average([sd / np.median(sd) for sd in deviations], axis=0, weights=list(map(len, runs)))
    return amplitudes


def fisher_z(standardised: Array) -> Array:
    """atanh of Pearson's r between the columns that `pool_runs` gave, with a zero diagonal."""
    correlation = standardised.T @ standardised / len(standardised)
    z = np.arctanh(np.clip(correlation, -_LARGEST_CORRELATION, _LARGEST_CORRELATION))
    np.fill_diagonal(z, np.where(np.isnan(z.diagonal()), np.nan, 0))
    return z


def log_covariance(standardised: Array) -> Array:
    """The matrix logarithm of the Ledoit-Wolf covariance, taken on the regions present."""
    return _logarithm(standardised, ledoit_wolf)


def log_covariance_without_global_signal(standardised: Array) -> Array:
    """The same for what the mean of all regions leaves, at a shrinkage that does not depend on scan length."""
    return _logarithm(standardised, _shrunk_residual_correlation)


def log_covariance_with_amplitudes(centred: Array) -> Array:
    """The same for columns that differ in variance. Their common unit does not count."""
    return _logarithm(centred, _shrunk_residual_covariance)


def _logarithm(standardised: Array, estimate: Callable[[Array], Array]) -> Array:
    present = ~np.isnan(standardised[0])
    values, vectors = np.linalg.eigh(estimate(standardised[:, present]))
    logarithm = np.full((len(present), len(present)), np.nan)
    logarithm[np.ix_(present, present)] = (vectors * np.log(np.maximum(values, 1e-8))) @ vectors.T
    return logarithm


def _shrunk_residual_correlation(standardised: Array) -> Array:
    residuals = _without_global_signal(standardised)
    return _shrunk_products(residuals / np.maximum(np.linalg.norm(residuals, axis=0), 1e-6))


def _shrunk_residual_covariance(centred: Array) -> Array:
    residuals = _without_global_signal(centred)
    typical_norm = np.linalg.norm(residuals) / np.sqrt(residuals.shape[1])
    return _shrunk_products(residuals / max(typical_norm, 1e-6))


def _without_global_signal(centred: Array) -> Array:
    global_signal = centred.mean(axis=1, keepdims=True)
    fitted = global_signal @ (global_signal.T @ centred) / max(np.sum(global_signal**2), 1e-12)
    return centred - fitted


def _shrunk_products(columns: Array) -> Array:
    return (1 - _FIXED_SHRINKAGE) * columns.T @ columns + _FIXED_SHRINKAGE * np.eye(columns.shape[1])


def ledoit_wolf(standardised: Array) -> Array:
    """Ledoit and Wolf (2004) for unit-variance columns. Importing scikit-learn's costs 0.7 s a job."""
    n_volumes, n_regions = standardised.shape
    sample = standardised.T @ standardised / n_volumes
    squared_norm = np.sum(sample**2)
    squared_volume_norms = np.sum(standardised**2, axis=1)
    noise = (np.mean(squared_volume_norms**2) - squared_norm) / n_volumes
    distance = squared_norm - n_regions  # squared, from the identity
    shrinkage = min(noise / distance, 1.0) if distance > 0 else 0.0
    return (1 - shrinkage) * sample + shrinkage * np.eye(n_regions)
