"""Grey matter: one map becomes native volume on the common grid, adjusted for head size."""

from dataclasses import asdict, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from bidsapp.arrays import Array, Grid
from bidsapp.atlases.builtin import aal_labels, aal_on_common_grid
from bidsapp.atlases.library import atlas_identity, is_file, load_atlas
from bidsapp.atlases.templates import COMMON_GRID, common_grid_in, tissue_priors
from bidsapp.errors import Excluded
from bidsapp.features.family import GreyMatter, Parcellation
from bidsapp.io.head_sizes import NOT_FROM_TISSUES, REFERENCE_HEAD_ML, Estimates, HeadSizeSource, as_measures
from bidsapp.io.images import read_volume
from bidsapp.modalities import tissue
from bidsapp.modalities.alignment import fit_of_map
from bidsapp.modalities.loader import CleanScan, Figure, InAtlas, Loaded, Loader, ScanExclusion, ScanFiles, fingerprint
from bidsapp.phenotypes.covariates import DECLARED
from bidsapp.readers import volumes
from bidsapp.readers.anatomy import GreyMatterMap
from bidsapp.registry import MOMENT_ATLAS, SPACES
from bidsapp.reports import sections
from bidsapp.settings import ParticipantSettings

_TEMPLATE_HEAD_ML = 1827.0  # the brain mask of MNI152NLin6Asym
_VOXEL_MM3 = float(np.prod(COMMON_GRID.zooms))


@cache
def _near_brain() -> Array:
    return tissue.near_brain(*tissue_priors())


class NativeMap(NamedTuple):
    """A map on the common grid, before it is adjusted for head size."""

    values: Array  # x × y × z
    is_modulated: bool
    head_sizes: Estimates  # mL by source, the best first


class GreyMatterLoader(Loader):
    """Checks a map, restores its native volume, and adjusts it for head size."""

    def __init__(self, settings: ParticipantSettings) -> None:
        self.gm_kind = settings.gm_kind or "modulated"
        self.space = settings.space
        self.limits = settings.config.quality
        self.atlas_files = [choice for choice in settings.atlas if is_file(choice)]

    def request(self, files: ScanFiles) -> dict[str, Any]:
        assert files.grey_matter is not None
        request: dict[str, Any] = {
            "gm_kind": self.gm_kind,
            "space": files.grey_matter.space,
            "visits": files.grey_matter.visits,
        }
        request["quality"] = {name: limit for name, limit in asdict(self.limits).items() if "_map_" in name}
        if self.atlas_files:
            return request | {"atlas": sorted(map(atlas_identity, self.atlas_files))}
        return request

    def load(self, files: ScanFiles, figures: list[Figure]) -> Loaded:
        assert files.grey_matter is not None
        measures: dict[str, float] = {}
        try:
            return self._load(files.grey_matter, files.key.stem, figures, measures)
        except Excluded as reason:
            return Loaded(exclusions=[ScanExclusion(str(reason))], measures=measures)

    def _load(self, found: GreyMatterMap, stem: str, figures: list[Figure], measures: dict[str, float]) -> Loaded:
        """Fills `figures` and `measures` as it goes, so that a map that fails has them too."""
        needs_jacobian = found.tool == "fMRIPrep" and self.gm_kind != "unmodulated"
        values, grid = read_volume(found.path)
        found = _with_true_template(found, grid, self.space)
        target = common_grid_in(found.space)
        grey = _averaged(values, grid, target)
        figure: Figure = {"kind": "grey", "name": found.path.name, **sections.of_grey_matter(grey)}
        figures.append(figure)

        tissue.check_values(values, modulated=found.modulation != "none")
        total = float(values.sum(dtype=float)) * _millilitres(grid) / _millilitres(target)
        tissue.check_anatomy(grey, total, *tissue_priors(), _near_brain())
        fit = fit_of_map(grey)
        measures |= {"shift": fit.shift, "likeness": float(np.nan_to_num(fit.likeness)), "missing_ml": fit.missing}
        tissue.check_fit(fit, self.limits)

        native = _native_map(found, grey, total, target, needs_jacobian)
        measures |= _measures(native)
        head_scale = REFERENCE_HEAD_ML / measures.get("head_size", REFERENCE_HEAD_ML)
        adjusted = native.values * head_scale
        figure["modulated"] = native.is_modulated

        users_atlases = []
        for atlas in map(load_atlas, self.atlas_files):
            users_atlases.append(Parcellation(atlas.name, atlas.regions, atlas.weights(target, found.space)))
        voxel_size = float(COMMON_GRID.zooms[0])
        scan = CleanScan(
            GreyMatter(
                MOMENT_ATLAS,
                aal_labels()[0],
                adjusted,
                aal_on_common_grid(),
                voxel_size,
                head_scale,
                tuple(users_atlases),
            ),
            stem=stem,
            sources=[found.path, *found.companions.values()],
            settings=_made_with(found, native),
            closing_settings=dict(NOT_FROM_TISSUES) if needs_jacobian else {},
            sidecar={
                "Visits": found.visits,
                "IntracranialVolume": measures.get("head_size"),
                "IntracranialVolumeSource": next(iter(native.head_sizes), None),
                "IntracranialVolumeEstimates": native.head_sizes,
                "GreyMatterVolume": measures.get("grey_matter_ml"),
            },
        )
        # Two copies of a scan must be recognised even if only one came with FreeSurfer's output.
        identifying = native.values if needs_jacobian else adjusted
        digest = fingerprint(np.bincount(aal_on_common_grid().ravel(), identifying.ravel()))
        return Loaded([InAtlas(scan)], measures=measures, visits=list(found.visits), fingerprints=[digest])


def _native_map(found: GreyMatterMap, grey: Array, total: float, target: Grid, needs_jacobian: bool) -> NativeMap:
    """`grey` is the map on `target`, and `total` its sum in that grid's voxels, with what lies off the grid."""
    if needs_jacobian:
        modulated, estimates = modulate(found, grey, target)
        return NativeMap(modulated, True, _plausible(estimates))
    if found.modulation == "none":
        return NativeMap(grey, False, {})
    grey *= _millilitres(target) / _millilitres(COMMON_GRID)
    if found.modulation == "nonlinear":
        return NativeMap(grey, True, {})
    estimates = _segmented_head_size(found, total * _millilitres(target))
    return NativeMap(grey, True, _plausible(estimates))


def _measures(native: NativeMap) -> dict[str, float]:
    """The volumes of grey matter and of the head in mL, as far as they are known."""
    measures = {}
    if native.is_modulated:
        measures["grey_matter_ml"] = float(native.values.sum(dtype=float)) * _millilitres(COMMON_GRID)
    if native.head_sizes:
        measures |= as_measures(native.head_sizes)
    return measures


def _made_with(found: GreyMatterMap, native: NativeMap) -> dict[str, Any]:
    if native.head_sizes:
        adjustment = "proportional"
    elif found.modulation == "nonlinear":
        adjustment = "affine"
    else:
        adjustment = "none"
    return {
        "Segmentation": found.tool,
        "Space": found.space,
        "Modulated": native.is_modulated,
        "HeadSizeAdjustment": adjustment,
    }


def _with_true_template(found: GreyMatterMap, grid: Grid, space: str | None) -> GreyMatterMap:
    """CAT12 kept its names when it changed its template, and maps of the two must not be pooled."""
    if found.tool.startswith("CAT12") and volumes.has_old_cat12_template(found.companions.get("report"), grid):
        return replace(found, tool=f"{found.tool}, IXI555 template", space=space or SPACES[0])
    return found


def _millilitres(grid: Grid) -> float:
    """The volume of one voxel."""
    return abs(float(np.linalg.det(grid.affine))) / 1000


def _averaged(values: Array, grid: Grid, target: Grid) -> Array:
    """`values` on `target`. Finer voxels are blurred first, so that all of them count."""
    values = values.astype(np.float32, copy=False)
    for axis in np.flatnonzero(grid.zooms < 0.75 * target.zooms.min()):
        sigma = 0.6 / grid.zooms[axis]
        # Images are stored in Fortran order, so the transpose is the faster to filter.
        values = ndimage.gaussian_filter1d(values.T, sigma, axis=2 - axis, truncate=2).T
    return target.resample(values, grid)


def modulate(found: GreyMatterMap, grey: Array, target: Grid) -> tuple[Array, Estimates]:
    """Native grey-matter volume for each unit of atlas volume, and the head's size in mL.

    `grey` and the result are x × y × z on `target`.
    The size is not the sum of the tissues or of the Jacobian: fMRIPrep's mask and warp both follow a shrinking brain.
    """
    if "transform" not in found.companions:
        raise Excluded(
            f"There is no from-T1w_to-{found.space}_mode-image_xfm.h5 transform beside {found.path.name}, so it "
            "cannot be modulated. Copy that file from fMRIPrep's output, or use --gm-kind unmodulated for everyone."
        )
    native = volumes.native_volumes(found.companions["transform"], target)
    if native.affine_scale is None:
        raise Excluded(
            f"{found.companions['transform'].name} has no affine part, so it gives no head size. Copy fMRIPrep's own "
            "transform, or use --gm-kind unmodulated for everyone."
        )
    estimates: Estimates = {}
    if stats := found.companions.get("aseg.stats"):
        estimates[HeadSizeSource.FREESURFER] = volumes.freesurfer_intracranial_volume(stats)
    template_ml = _TEMPLATE_HEAD_ML * _millilitres(target) / _millilitres(COMMON_GRID)
    estimates[HeadSizeSource.AFFINE] = template_ml * native.affine_scale
    return grey * native.by_voxel / _VOXEL_MM3, estimates


def _segmented_head_size(found: GreyMatterMap, grey_ml: float) -> Estimates:
    """What the tool's report states, or else the sum of its three tissues. Empty if there is neither."""
    report = found.companions.get("report")
    if report and (stated := volumes.reported_intracranial_volume(report)) is not None:
        return {HeadSizeSource.SEGMENTATION: stated}
    if not {"WM", "CSF"} <= found.companions.keys():
        return {}
    others = [read_volume(found.companions[role]) for role in ("WM", "CSF")]
    white_ml, csf_ml = (values.sum(dtype=float) * _millilitres(grid) for values, grid in others)
    return {HeadSizeSource.SEGMENTATION: tissue.intracranial_volume(grey_ml, white_ml, csf_ml)}


def _plausible(estimates: Estimates) -> Estimates:
    """A failure of FreeSurfer's own registration costs only its estimate. Any other spoils the map too."""
    low, high = DECLARED["head_size"].valid
    kept = {source: millilitres for source, millilitres in estimates.items() if low < millilitres < high}
    for source, millilitres in estimates.items():
        if source not in kept and source != HeadSizeSource.FREESURFER:
            raise Excluded(f"The intracranial volume of {millilitres:.0f} mL is implausible. Check the registration.")
    return kept
