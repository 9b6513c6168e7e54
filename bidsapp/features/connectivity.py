"""The feature families that are a regions × regions matrix."""

from collections.abc import Sequence

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.connectome import (
    fisher_z,
    log_covariance,
    log_covariance_with_amplitudes,
    log_covariance_without_global_signal,
)
from bidsapp.features.family import FeatureFamily, FeatureSettings, FeatureTable, Layout, PooledSeries
from bidsapp.registry import FMRI


class ConnectivityFamily(FeatureFamily[PooledSeries]):
    """A family that needs only `matrix`."""

    modality = FMRI
    layout = Layout.MATRIX

    def matrix(self, series: Array) -> Array:
        """Regions × regions, from standardised volumes × regions."""
        raise NotImplementedError

    def compute(self, scan: PooledSeries, settings: FeatureSettings) -> list[FeatureTable]:
        return [FeatureTable(scan.atlas, self.matrix(scan.values), scan.regions)]


class Edges(ConnectivityFamily):
    """Pearson's correlations."""

    name = "edges"
    title = "connectivity"
    suffix = "stat-fisherz_relmat"
    description = "Fisher z of Pearson's r, runs pooled."

    def matrix(self, series: Array) -> Array:
        return fisher_z(series)

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return "Connectivity was the Fisher z of Pearson's r."

    def direction(self, variant: str, pattern: Array) -> Array:
        """That of each region's strongest edge."""
        strongest = np.abs(pattern).argmax(axis=1)
        return pattern[np.arange(len(pattern)), strongest]


class LogCovariance(ConnectivityFamily):
    """The covariance, in a space in which it can be averaged and subtracted."""

    name = "logcov"
    title = "log covariance"
    suffix = "stat-logcov_relmat"
    description = "Logarithm of the shrunk covariance."

    def matrix(self, series: Array) -> Array:
        return log_covariance(series)

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return "The Ledoit-Wolf covariance [@ledoit2004] was replaced by its matrix logarithm."


class ResidualCovariance(ConnectivityFamily):
    """The same for what the global signal leaves."""

    name = "gsrcov"
    title = "log covariance without the global signal"
    suffix = "stat-gsrcov_relmat"
    description = "The same, without the regions' mean signal."

    def matrix(self, series: Array) -> Array:
        return log_covariance_without_global_signal(series)

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return (
            "We took the matrix logarithm of the correlation left after regressing out the mean of all regions, "
            "shrunk by 30% towards the identity."
        )


class AmplitudeCovariance(ConnectivityFamily):
    """The same again, but regions keep their relative amplitudes, which disease changes as well as their coupling."""

    name = "ampcov"
    title = "log covariance with amplitudes"
    suffix = "stat-ampcov_relmat"
    description = "Logarithm of the shrunk covariance, without the regions' mean signal and with their amplitudes."

    def compute(self, scan: PooledSeries, settings: FeatureSettings) -> list[FeatureTable]:
        return [FeatureTable(scan.atlas, log_covariance_with_amplitudes(scan.values * scan.amplitudes), scan.regions)]

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        return (
            "To keep the regions' relative amplitudes, we took the matrix logarithm of the covariance left after "
            "regressing out their mean, scaled to a mean variance of one and shrunk by 30% towards the identity."
        )
