"""One run's denoised regional time series, and how a ready-made table becomes one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.connectome import has_signal
from bidsapp.modalities.limits import Amount, Length, check_motion, check_run_length, coupling
from bidsapp.modalities.loader import Figure
from bidsapp.modalities.motion import LONGEST_FILTERED_TR, displacement_without_breathing
from bidsapp.readers.ready_made import ReadyMade
from bidsapp.readers.runs import Run, task_kind
from bidsapp.reports import pictures
from bidsapp.settings import Quality

_BREATHING_CAVEAT = (
    " At this repetition time that includes breathing, which cannot be filtered out of a mean. "
    "Start from fMRIPrep's output, or raise max_mean_fd with --config."
)


@dataclass(frozen=True)
class Series:
    """One run in one atlas."""

    run: Run
    atlas: str
    regions: tuple[str, ...]
    values: Array  # kept volumes × regions; NaN for a region without signal
    coverage: Array | None  # each region's share in the brain mask; None for a ready-made table
    settings: dict[str, Any]  # what must be equal for two people to be pooled
    quality: dict[str, Any]  # the sidecar's fields
    length: Length

    @property
    def missing(self) -> Array:
        """For each region, whether it has no signal."""
        return np.isnan(self.values[0])


def filtered_motion(mean: float, unfiltered_mean: float) -> dict[str, float]:
    """The sidecar's fields for mean displacement in mm, without breathing and with it."""
    return {"MeanFramewiseDisplacement": mean, "MeanFramewiseDisplacementWithBreathing": unfiltered_mean}


def from_table(run: Run, table: ReadyMade, limits: Quality, figure: Figure) -> Series:
    """Another tool's series, taken as denoised. Fills `figure` first, so that the report can show an `Excluded` run."""
    n_kept = int(table.keep.sum())
    seconds = table.repetition_time
    motion = _table_motion(table)
    quality: dict[str, Any] = {"Volumes": len(table.values), "KeptVolumes": n_kept, **motion}
    if seconds:
        quality["RepetitionTime"] = seconds
    figure |= {"quality": quality, "atlas": run.atlas}
    n_if_still = n_kept + table.n_censored
    length = Length(max(len(table.values), n_if_still), Amount(n_kept, seconds), Amount(n_if_still, seconds))
    check_run_length(length, limits)
    if motion:
        caveat = _BREATHING_CAVEAT if _hides_breathing(table) else ""
        check_motion(motion["MeanFramewiseDisplacement"], limits, caveat)
    kept = table.values[table.keep]
    values = np.where(has_signal(kept), kept, np.nan)
    # Denoising by another tool can leave little coupling, so here it only gets a run looked at.
    if (own_coupling := coupling(kept[:, has_signal(kept)])) is not None:
        quality["Coupling"] = own_coupling
    figure["thumbnail"] = pictures.connectome_thumbnail(values)
    figure["after"] = pictures.carpet(values, table.keep)
    made_with = {
        "Task": task_kind(run.file.get("task")),
        "Pipeline": table.tool,
        "Denoise": table.denoising,
    }
    return Series(run, run.atlas, tuple(table.regions), values, None, made_with, quality, length)


def _table_motion(table: ReadyMade) -> dict[str, float]:
    """The sidecar's fields for mean framewise displacement; none if that is unknown."""
    if table.mean_displacement is None:
        return {}
    if table.motion_parameters is not None and table.repetition_time:
        filtered = displacement_without_breathing(table.motion_parameters, table.repetition_time)
        if filtered is not None:
            return filtered_motion(float(np.nanmean(filtered)), table.mean_displacement)
    return {"MeanFramewiseDisplacement": table.mean_displacement}


def _hides_breathing(table: ReadyMade) -> bool:
    """Whether breathing may be in the tool's displacement, with no way to take it out."""
    is_fast = table.repetition_time is not None and table.repetition_time <= LONGEST_FILTERED_TR
    return is_fast and not table.is_motion_filtered and table.motion_parameters is None
