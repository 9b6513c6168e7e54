"""From one preprocessed BOLD image to denoised regional time series, in each atlas."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from bidsapp.arrays import Array, Grid
from bidsapp.atlases.atlas import Atlas
from bidsapp.atlases.library import load_atlas
from bidsapp.errors import Excluded
from bidsapp.features.connectome import has_signal
from bidsapp.io.images import Image, read_volume
from bidsapp.modalities.alignment import shift_of_bold
from bidsapp.modalities.denoising import Band, degrees_of_freedom, denoise, global_signal_jumps
from bidsapp.modalities.limits import Amount, Length, check_image, check_motion, check_run_length, coupling
from bidsapp.modalities.loader import Figure
from bidsapp.modalities.motion import displacement_without_breathing
from bidsapp.modalities.series import Series, filtered_motion
from bidsapp.modalities.signals import RegionSignals, region_means
from bidsapp.readers.confounds import BoldImage, Confounds
from bidsapp.readers.runs import Run, task_kind
from bidsapp.registry import SPACES
from bidsapp.reports import pictures, sections
from bidsapp.settings import BoldSettings


class Cleaning(NamedTuple):
    """How one run is to be denoised. It is decided from the confounds, before any volume is read."""

    keep: Array  # for each volume, whether it is neither a dummy nor censored
    regressors: Array  # volumes × regressors
    band: Band
    length: Length
    quality: dict[str, Any]  # the sidecar's fields


def from_bold(run: Run, bold: BoldImage, settings: BoldSettings, figure: Figure) -> list[Series]:
    """One series an atlas. Fills `figure` as it goes, so that the report can show why a run is `Excluded`."""
    keep, regressors, band, length, quality = _plan_cleaning(bold, settings, figure)
    grid = bold.image.grid
    space = run.file.get("space")
    atlases = [load_atlas(atlas) for atlas in settings.atlases]
    mask = _brain_mask(run, grid)
    extracted, example = extract(bold.image, mask, atlases, space, keep, settings.smoothing_fwhm)

    largest = int(np.argmax([len(atlas.regions) for atlas in atlases]))
    unclean = extracted[largest].series[keep]
    figure |= {"atlas": atlases[largest].name, "before": pictures.carpet(unclean, keep)}
    shift = None
    if space in SPACES and mask.any():  # no other template is at hand
        shift = shift_of_bold(example, mask, grid, space)
        figure |= sections.of_bold(example, grid, space)
    raw_coupling = coupling(unclean[:, has_signal(unclean)])
    quality |= {name: value for name, value in (("Shift", shift), ("Coupling", raw_coupling)) if value is not None}
    check_image(shift, raw_coupling, settings.quality)

    results = []
    for atlas, (raw, coverage) in zip(atlases, extracted):
        usable = has_signal(raw[keep]) & (coverage >= settings.quality.min_coverage)
        clean = np.full((keep.sum(), len(usable)), np.nan)
        clean[:, usable] = denoise(raw[:, usable], regressors, keep, bold.repetition_time, band)
        made_with = _made_with(run, bold.confounds, atlas, settings)
        results.append(Series(run, atlas.name, atlas.regions, clean, coverage, made_with, quality, length))

    shown = atlases[largest]
    labels = shown.paint(np.arange(len(shown.regions)) + 1, grid, space)
    figure |= {
        "after": pictures.carpet(results[largest].values, keep),
        "placement": pictures.brain_slices(example, grid, labels * mask),
        "coverage": sorted(zip(extracted[largest].coverage.tolist(), shown.regions)),
    }
    return results


def extract(
    image: Image, mask: Array, atlases: list[Atlas], space: str, keep: Array, fwhm: float = 0.0
) -> tuple[list[RegionSignals], Array]:
    """Each atlas's region means from one pass over the file, and the first kept volume (x × y × z).

    `mask` is x × y × z, `keep` has one flag a volume, and `fwhm` is in mm.
    """
    # Atlases share layers, and each layer is averaged once.
    layers = list(dict.fromkeys(layer for atlas in atlases for layer in atlas.layers))
    members = Atlas("", tuple(layers)).weights(image.grid, space)
    example = np.empty(image.grid.size, np.float32)
    first_kept = keep.argmax()

    def volumes() -> Iterator[Array]:
        for number, volume in enumerate(image.volumes()):
            if number == first_kept:
                example[:] = volume
            yield volume

    signals = region_means(volumes, members, mask.ravel(order="F"), image.grid, keep, fwhm)
    ends = np.cumsum([len(layer.regions) for layer in layers])
    columns_of = dict(zip(layers, np.split(np.arange(ends[-1]), ends[:-1])))
    by_atlas = []
    for atlas in atlases:
        columns = np.concatenate([columns_of[layer] for layer in atlas.layers])
        by_atlas.append(RegionSignals(signals.series[:, columns], signals.coverage[columns]))
    return by_atlas, example.reshape(image.grid.shape, order="F")


def _plan_cleaning(bold: BoldImage, settings: BoldSettings, figure: Figure) -> Cleaning:
    """Raises `Excluded` for a run that is too short or too restless."""
    confounds = bold.confounds
    seconds = bold.repetition_time
    displacement, motion = _head_motion(confounds, seconds)
    moved = confounds.steady & (displacement > (settings.fd_threshold or np.inf))
    keep = _volumes_without_artefact(confounds, settings) & ~moved
    keep_if_still = keep | moved
    quality: dict[str, Any] = {
        "RepetitionTime": seconds,
        "Volumes": bold.image.n_volumes,
        "DummyVolumes": int((~confounds.steady).sum()),
        "KeptVolumes": int(keep.sum()),
        **motion,
    }
    figure |= {"quality": quality, "motion": pictures.motion_trace(displacement, keep, settings.fd_threshold)}

    band = None if settings.denoise == "none" else (settings.denoising.high_pass, settings.denoising.low_pass)
    # A very short run may lack regressors too, but its length is the cause to report.
    check_run_length(_length(keep, keep_if_still, 0, seconds, band), settings.quality)
    if not motion:
        raise Excluded(f"{confounds.path.name} has no values of framewise displacement, so motion is unknown.")
    check_motion(motion["MeanFramewiseDisplacement"], settings.quality)

    regressors = confounds.regressors(settings.denoise, keep)
    length = _length(keep, keep_if_still, len(regressors), seconds, band)
    quality["DegreesOfFreedom"] = length.kept.degrees_of_freedom
    quality["Regressors"] = list(regressors)
    quality["DroppedVolumes"] = np.flatnonzero(~keep).tolist()
    check_run_length(length, settings.quality)
    design = np.reshape(list(regressors.values()), (-1, len(keep))).T
    return Cleaning(keep, design, band, length, quality)


def _brain_mask(run: Run, grid: Grid) -> Array:
    values, own_grid = read_volume(run.companion("brain mask"))
    on_grid = values if own_grid == grid else grid.resample(values, own_grid, order=0)
    return on_grid > 0.5


def _made_with(run: Run, confounds: Confounds, atlas: Atlas, settings: BoldSettings) -> dict[str, Any]:
    return {
        "Task": task_kind(run.file.get("task")),
        "Space": run.file.get("space"),
        "Denoise": settings.denoise,
        "CompCorMasks": confounds.compcor_masks if settings.denoise == "conn" else [],
        "FDThreshold": settings.fd_threshold,
        "SmoothingFWHM": settings.smoothing_fwhm,
        "MinCoverage": settings.quality.min_coverage,
        "Denoising": asdict(settings.denoising),
        "AtlasDigest": atlas.digest,
    }


def _head_motion(confounds: Confounds, seconds: float) -> tuple[Array, dict[str, float]]:
    """Each volume's framewise displacement in mm, and the sidecar's fields for its mean; none if that is unknown."""
    unfiltered = confounds["framewise_displacement"]
    parameters = confounds.motion_parameters
    filtered = None if parameters is None else displacement_without_breathing(parameters, seconds)
    measured = confounds.steady & np.isfinite(unfiltered)
    if not measured.any():
        return unfiltered, {}
    mean = float(unfiltered[measured].mean())
    if filtered is None:
        return unfiltered, {"MeanFramewiseDisplacement": mean}
    return filtered, filtered_motion(float(np.nanmean(filtered[measured])), mean)


def _volumes_without_artefact(confounds: Confounds, settings: BoldSettings) -> Array:
    """False for dummy volumes and, if censoring is on, for jumps of the global signal."""
    keep = confounds.steady
    if settings.fd_threshold and "global_signal" in confounds.columns:
        signal = np.where(keep, confounds["global_signal"], np.nan)
        keep &= ~global_signal_jumps(signal, settings.denoising.global_signal_threshold)
    return keep


def _length(keep: Array, keep_if_still: Array, n_regressors: int, seconds: float, band: Band) -> Length:
    def amount(volumes: Array) -> Amount:
        n_fitted = n_regressors if band else n_regressors + 1  # without a filter, the mean costs one
        return Amount(int(volumes.sum()), seconds, degrees_of_freedom(volumes, n_fitted, seconds, band))

    return Length(len(keep), amount(keep), amount(keep_if_still))
