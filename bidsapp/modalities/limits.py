"""How much data a run and a visit must have, how little motion, and how much signal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bidsapp.arrays import Array
from bidsapp.errors import Excluded
from bidsapp.settings import Quality

# Below these, a run's correlations are so noisy that it spoils the runs it is pooled with.
_FEWEST_DEGREES_OF_FREEDOM = 5
_FEWEST_ROWS = 10
_FEWEST_FOR_COUPLING = 20  # regions; among fewer, noise can pass for signal
_MEDIAN_OF_HALF_NORMAL = 0.6745


@dataclass(frozen=True)
class Amount:
    """How much data one run gives."""

    volumes: int
    repetition_time: float | None  # seconds; None is unknown
    degrees_of_freedom: int | None = None  # None for a ready-made series


@dataclass(frozen=True)
class Length:
    """What is left of one run, and what would be if no volume had been censored for motion."""

    acquired: int  # volumes
    kept: Amount
    if_still: Amount


def check_run_length(length: Length, limits: Quality) -> None:
    """Raises `Excluded` if a run is too short to be used even beside others."""
    lowest = replace(
        limits,
        min_minutes=0,
        min_degrees_of_freedom=min(limits.min_degrees_of_freedom, _FEWEST_DEGREES_OF_FREEDOM),
        min_rows=min(limits.min_rows, _FEWEST_ROWS),
    )
    _check_length([length], lowest, "in each run")


def check_visit_length(lengths: Sequence[Length], limits: Quality) -> None:
    """Raises `Excluded` if a visit's runs together fall short of a minimum."""
    _check_length(lengths, limits, "in a visit")


def _check_length(lengths: Sequence[Length], limits: Quality, scope: str) -> None:
    kept = [length.kept for length in lengths]
    shortfall = _shortfall(kept, limits, scope)
    if not shortfall:
        return
    left = f"{sum(run.volumes for run in kept)} of {sum(length.acquired for length in lengths)} volumes"
    if (minutes := _minutes(kept)) is not None:
        left = f"{minutes:.1f} minutes ({left})"
    if_still = [length.if_still for length in lengths]
    if _shortfall(if_still, limits, scope):
        raise Excluded(f"{left} are too few: {shortfall}")
    raise Excluded(f"{left} are left after censoring for motion: {shortfall}")


def _minutes(runs: Sequence[Amount]) -> float | None:
    seconds = [run.volumes * run.repetition_time for run in runs if run.repetition_time]
    return sum(seconds) / 60 if len(seconds) == len(runs) else None


def _shortfall(runs: Sequence[Amount], limits: Quality, scope: str) -> str | None:
    """The first minimum that the runs together miss, in words."""
    minutes = _minutes(runs)
    if minutes is not None and minutes < limits.min_minutes:
        return f"{limits.min_minutes:g} minutes are needed {scope}."
    dofs = [run.degrees_of_freedom for run in runs if run.degrees_of_freedom is not None]
    if dofs and sum(dofs) < limits.min_degrees_of_freedom:
        return (
            f"{max(sum(dofs), 0)} degrees of freedom are left after filtering and regression, and "
            f"{limits.min_degrees_of_freedom} are needed {scope}. A lighter --denoise leaves more."
        )
    if not dofs and sum(run.volumes for run in runs) < limits.min_rows:
        return f"{limits.min_rows} usable rows are needed {scope}."
    return None


def check_motion(mean_displacement: float, limits: Quality, caveat: str = "") -> None:
    """Raises `Excluded` if a run's mean framewise displacement, in mm, is above the limit."""
    if mean_displacement > limits.max_mean_fd:
        raise Excluded(
            f"Too much motion: mean framewise displacement is {mean_displacement:.2f} mm, "
            f"and the limit {limits.max_mean_fd:g} mm.{caveat}"
        )


def coupling(series: Array) -> float | None:
    """The median correlation of volumes × regions, over what white noise of that length has; None for few regions.

    A brain's regions rise and fall together, so it is 2 or more. The median is not moved by regions that overlap.
    """
    if series.shape[1] < _FEWEST_FOR_COUPLING:
        return None
    correlations = np.corrcoef(series.T)[np.triu_indices(series.shape[1], 1)]
    return float(np.median(np.abs(correlations)) * np.sqrt(len(series) - 1) / _MEDIAN_OF_HALF_NORMAL)


def check_image(shift: float | None, raw_coupling: float | None, limits: Quality) -> None:
    """Raises `Excluded` for a BOLD image that is off the template by `shift` mm, or is noise. None is unknown."""
    if raw_coupling is not None and raw_coupling < limits.min_coupling:
        raise Excluded(
            f"The image is noise: its regions correlate {raw_coupling:.2f} times as much as white noise does, and "
            f"{limits.min_coupling:g} is needed. Check the file."
        )
    if shift is not None and shift > limits.max_bold_shift:
        raise Excluded(
            f"The image lies {shift:.0f} mm off the template, and the limit is {limits.max_bold_shift:g} mm. "
            "Check the registration in fMRIPrep's report."
        )
