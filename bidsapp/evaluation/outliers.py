"""Which scans stand out from their cohort, and how connectivity follows motion. No diagnosis is used."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bidsapp.arrays import Array
from bidsapp.learning.base import mean_of_present, standardise

FEWEST_TO_COMPARE = 10  # scans, in a cohort or at a site
ROBUST_SDS = 4


class Check(NamedTuple):
    """A measure that a fault moves. Amounts of grey matter are not among them, as disease moves those."""

    title: str
    unit: str
    worse: int  # 1 if high is worse, −1 if low is, 0 if both are
    least_sd: float  # so that a trifle does not stand out in a cohort that hardly varies
    least_share: float = 0  # the same, as a share of the typical value


CHECKS = {
    "motion": Check("mean framewise displacement", " mm", 1, 0.08),
    "volumes_lost": Check("share of volumes censored", "", 1, 0.1),
    "regions_missing": Check("share of regions missing", "", 1, 0.03),
    # Disease moves this too, but does not halve it.
    "connectome_likeness": Check("correlation with the cohort's connectome", "", -1, 0.06, 0.5 / ROBUST_SDS),
    "shift": Check("distance from the template", " mm", 1, 0.7),
    "likeness": Check("likeness to the template's folds", "", -1, 0.03),
    "missing_ml": Check("grey matter that is absent in one piece", " mL", 1, 1.5),
    "head_size": Check("head size", " mL", 0, 120),
    "hippocampal_asymmetry": Check("asymmetry of the hippocampi", "", 1, 0.08),
    "surface_holes": Check("number of holes in the surface", "", 1, 20),
}


def outliers(measures: pd.DataFrame, sites: pd.Series) -> pd.DataFrame:
    """For one modality's scans × measures: how many robust SDs the worst lies out (`distance`), and `reason`."""
    distances = pd.Series(0.0, measures.index)
    reasons = pd.Series("", measures.index)
    for name in measures.columns.intersection(list(CHECKS)):
        values, check = measures[name], CHECKS[name]
        if values.count() < FEWEST_TO_COMPARE:
            continue
        typical = _typical(values, sites)
        sd = max(stats.median_abs_deviation((values - typical).dropna(), scale="normal"), check.least_sd)
        deviations = (values - typical) / np.maximum(sd, check.least_share * typical)
        badness = deviations * check.worse if check.worse else deviations.abs()
        distances = np.fmax(distances, badness)
        for row in badness.index[badness > ROBUST_SDS]:
            own, usual = (f"{float(f'{value:.3g}'):g}{check.unit}" for value in (values[row], typical[row]))
            reasons[row] += f" The {check.title} is {own}, where {usual} is usual."
    return pd.DataFrame({"distance": distances, "reason": reasons.str.strip()})


def _typical(values: pd.Series, sites: pd.Series) -> pd.Series:
    """The median at each scan's site, as sites differ; the cohort's where the site is small or unknown."""
    by_site = values.groupby(sites)
    is_large = by_site.transform("count") >= FEWEST_TO_COMPARE
    return by_site.transform("median").where(is_large, values.median())


def _filled(edges: Array) -> Array:
    return np.where(np.isnan(edges), mean_of_present(edges), edges)


def connectome_likeness(edges: Array) -> Array:
    """For scans × edges, each scan's correlation with the median of all."""
    filled = _filled(edges)
    by_scan, _, _ = standardise(filled.T)
    typical, _, _ = standardise(np.median(filled, axis=0)[:, None])
    return np.mean(by_scan * typical, axis=0)


class MotionLink(NamedTuple):
    """QC-FC: the correlation, across people, of each edge with head motion."""

    correlations: Array  # (edges,)
    n_people: int
    degrees_of_freedom: int

    @property
    def median(self) -> float:
        """Of the correlations' sizes."""
        return float(np.median(np.abs(self.correlations)))

    def by_chance(self, p: float) -> float:
        """The size that a correlation exceeds with this probability, if motion has no effect."""
        t = stats.t.isf(p / 2, self.degrees_of_freedom)
        return float(t / np.sqrt(t**2 + self.degrees_of_freedom))

    @property
    def share_significant(self) -> float:
        """At p < 0.05, uncorrected."""
        return float(np.mean(np.abs(self.correlations) > self.by_chance(0.05)))


def motion_link(edges: Array, motion: Array, sites: Array) -> MotionLink | None:
    """From people × edges and their motion, within sites; None if too few people differ in motion."""
    both = pd.DataFrame(np.column_stack([motion, _filled(edges)]))
    within_sites = (both - both.groupby(sites).transform("mean")).to_numpy()
    degrees_of_freedom = len(both) - len(set(sites)) - 1
    if degrees_of_freedom < FEWEST_TO_COMPARE - 2 or np.ptp(within_sites[:, 0]) < 1e-9:
        return None
    unit, _, _ = standardise(within_sites)
    return MotionLink(unit[:, 0] @ unit[:, 1:] / len(unit), len(both), degrees_of_freedom)
