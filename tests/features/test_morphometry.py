"""Volumes and voxels against nilearn, and against IXI's native volumes."""

import nibabel as nib
import numpy as np
import pytest
from nilearn import image

from bidsapp.atlases.builtin import aal_labels, aal_on_common_grid
from bidsapp.atlases.templates import COMMON_GRID, tissue_priors
from bidsapp.features.connectome import log_covariance_with_amplitudes, relative_amplitudes
from bidsapp.features.family import GreyMatter
from bidsapp.features.morphometry import Volumes
from bidsapp.io.images import read_volume
from tests.support import SHARED, elmwave, needs_shared, one, table


def test_volumes_are_native_sums_in_any_atlas_and_voxels_the_smoothed_map(tmp_path):
    grey, white = tissue_priors()
    bids = tmp_path / "spm"
    bids.mkdir()
    for number, tissue in enumerate([grey, white, 0.3 * grey], 1):
        nib.save(nib.Nifti1Image(0.8 * tissue, COMMON_GRID.affine), bids / f"mwc{number}sub-01_T1w.nii")
    halves = np.zeros(COMMON_GRID.shape, np.int16)
    halves[:40], halves[40:] = 1, 2
    nib.save(nib.Nifti1Image(halves, COMMON_GRID.affine), tmp_path / "halves.nii")
    out = tmp_path / "out"
    assert elmwave(bids, out, "participant", "--atlas", tmp_path / "halves.nii", "--moments", "pct") == 0

    volumes = table(one(out, "*AAL116_volumes.tsv")).iloc[0]
    hippocampus = aal_on_common_grid() == aal_labels()[0].index("Hippocampus_L") + 1
    assert volumes["Hippocampus_L"] == pytest.approx(0.8 * 8 * grey[hippocampus].sum(), rel=1e-4)
    expected = [0.8 * 8 * grey[:40].sum(), 0.8 * 8 * grey[40:].sum()]
    np.testing.assert_allclose(table(one(out, "*halves_volumes.tsv")).iloc[0], expected, rtol=1e-4)

    voxels = nib.load(one(out, "*_voxels.nii.gz"))
    smoothed = image.resample_to_img(image.smooth_img(bids / "mwc1sub-01_T1w.nii", 8), voxels, "nearest").get_fdata()
    head_ml = 0.8 * 8 * (1.3 * grey + white).sum() / 1000
    inner = (slice(4, -4),) * 3  # nilearn mirrors the image at its edges
    np.testing.assert_allclose(voxels.get_fdata()[inner], smoothed[inner] * 1500 / head_ml, atol=1e-3)


@needs_shared
def test_ixis_hippocampal_volumes_follow_the_native_ones():
    """Both sides together: in three people the table has most of the left hippocampus under `right`."""
    native, both = table(SHARED / "ixi/native_hippocampus_mm3.tsv"), []
    for label in native.participant_id:
        values = COMMON_GRID.resample(*read_volume(one(SHARED / "ixi/maps", f"*{label}_*")))
        (volumes,) = Volumes().compute(GreyMatter("AAL116", aal_labels()[0], values, aal_on_common_grid(), 2.0), None)
        both.append(volumes.values[0, [volumes.columns.index(f"Hippocampus_{side}") for side in "LR"]].sum())
    assert np.corrcoef(both, native.left + native.right)[0, 1] > 0.9


def test_ampcov_keeps_amplitudes_but_not_the_unit(rng):
    from scipy.linalg import logm

    series = rng.normal(size=(200, 6)) * [1, 2, 3, 4, 5, 6] + rng.normal(size=(200, 1))
    series -= series.mean(axis=0)
    residuals = series - np.outer(mean := series.mean(axis=1), mean @ series / (mean @ mean))
    covariance = np.cov(residuals.T)
    expected = logm(0.7 * covariance / covariance.diagonal().mean() + 0.3 * np.eye(6))
    np.testing.assert_allclose(log_covariance_with_amplitudes(1000 * series), expected, atol=1e-9)
    deviations = series.std(axis=0)
    np.testing.assert_allclose(relative_amplitudes([series, 50 * series]), deviations / np.median(deviations))
