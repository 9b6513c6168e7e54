"""Rotation-invariant moments on the unit disk, of each region's three projections."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from bidsapp.arrays import Array
from bidsapp.features.family import FeatureFamily, FeatureSettings, FeatureTable, GreyMatter, Layout
from bidsapp.registry import GREY_MATTER, MOMENT_ATLAS, MOMENT_FAMILIES
from bidsapp.settings import MomentOrders

VIEWS = ("sagittal", "coronal", "axial")


class Moments(FeatureFamily[GreyMatter]):
    """The shape and amount of each region's grey matter (Urooj et al. 2021)."""

    name = "moments"
    title = "grey-matter moments"
    modality = GREY_MATTER
    layout = Layout.BY_REGION
    suffix = f"atlas-{MOMENT_ATLAS}_desc-{{variant}}_moments"
    description = "Moment magnitudes of each region's three projections."
    variants = MOMENT_FAMILIES
    variant_option = "--moments"

    def request(self, settings: FeatureSettings) -> dict[str, Any]:
        return {"moments": sorted(settings.moments), "moment orders": asdict(settings.moment_orders)}

    def compute(self, scan: GreyMatter, settings: FeatureSettings) -> list[FeatureTable]:
        regions = _region_moments(scan, settings)
        projections = regions.project(scan.values)
        made_with = {"Orders": asdict(settings.moment_orders)}
        return [
            FeatureTable(variant, regions.magnitudes(projections, variant), regions.columns(variant), made_with)
            for variant in settings.moments
        ]

    def methods(self, tables: Sequence[FeatureTable]) -> str:
        sizes = ", ".join(f"{table.variant} ({table.values.shape[1] // len(VIEWS)} a view)" for table in tables)
        return (
            "Each of the 116 AAL regions [@tzourio2002] was projected along three axes onto a unit disk, and described "
            f"by moment magnitudes [@yap2010; @urooj2021] of the {'families' if len(tables) > 1 else 'family'} {sizes}."
        )

    def atlas_of(self, variant: str) -> str:
        return MOMENT_ATLAS

    def direction(self, variant: str, pattern: Array) -> Array | None:
        """That of the first moment, where it is the region's volume."""
        return None if variant in ("pst", "pcet") else pattern[:, 0]


_built: dict[tuple[object, ...], "RegionMoments"] = {}


def _region_moments(scan: GreyMatter, settings: FeatureSettings) -> "RegionMoments":
    """The disks take longer to build than to use, and serve everyone."""
    identity = (scan.atlas, settings.moments, settings.moment_orders)
    if identity not in _built:
        _built[identity] = RegionMoments(scan.labels, scan.voxel_size, settings.moments, settings.moment_orders)
    return _built[identity]


class MomentKernel(NamedTuple):
    """M(n, ℓ) = scale(n) ∬ f · conj(radial(n, ℓ, r)) · exp(−iℓθ), for the distinct magnitudes in `terms`.

    n is the order and ℓ the repetition, which the code calls m.
    """

    terms: Callable[[MomentOrders], list[tuple[int, int]]]
    radial: Callable[[int, int, Array], Array]
    scale: Callable[[int], float]
    radial_depends_on_repetition: bool = False


def _jacobi(degree: int, b: int, x: Array) -> Array:
    from scipy.special import eval_jacobi

    return eval_jacobi(degree, 0, b, x)


def _rectangle(lowest_order: int, orders: MomentOrders) -> list[tuple[int, int]]:
    terms = product(range(lowest_order, orders.order + 1), range(orders.repetition + 1))
    # (n, 0) and (−n, 0) have one magnitude.
    return [(n, m) for n, m in terms if m > 0 or n >= 0]


def _triangle(highest_order: int) -> list[tuple[int, int]]:
    terms = product(range(highest_order + 1), repeat=2)
    return [(n, m) for n, m in terms if m <= n]


FAMILIES = {
    "pct": MomentKernel(
        terms=lambda orders: _rectangle(0, orders),
        radial=lambda n, m, r: np.cos(np.pi * n * r**2),
        scale=lambda n: (2 if n else 1) / np.pi,
    ),
    "pst": MomentKernel(
        terms=lambda orders: _rectangle(1, orders),
        radial=lambda n, m, r: np.sin(np.pi * n * r**2),
        scale=lambda n: 2 / np.pi,
    ),
    "pcet": MomentKernel(
        terms=lambda orders: _rectangle(-orders.order, orders),
        radial=lambda n, m, r: np.exp(2j * np.pi * n * r**2),
        scale=lambda n: 1 / np.pi,
    ),
    "rotational": MomentKernel(
        terms=lambda orders: _rectangle(0, orders),
        radial=lambda n, m, r: r**n,
        scale=lambda n: 1 / np.pi,
    ),
    "zernike": MomentKernel(
        terms=lambda orders: [(n, m) for n, m in _triangle(orders.zernike_order) if (n - m) % 2 == 0],
        radial=lambda n, m, r: r**m * _jacobi((n - m) // 2, m, 2 * r**2 - 1),
        scale=lambda n: (n + 1) / np.pi,
        radial_depends_on_repetition=True,
    ),
    "pseudozernike": MomentKernel(
        terms=lambda orders: _triangle(orders.pseudo_zernike_order),
        radial=lambda n, m, r: r**m * _jacobi(n - m, 2 * m + 1, 2 * r - 1),
        scale=lambda n: (n + 1) / np.pi,
        radial_depends_on_repetition=True,
    ),
}


class DiskBasis:
    """One family's kernels at the pixels of many disks, kept as a radial and an angular factor."""

    def __init__(self, family: str, orders: MomentOrders, pixels: Array, bounds: Sequence[int]) -> None:
        """`pixels` are complex positions x + iy; disk d holds pixels[bounds[d]:bounds[d + 1]]."""
        kernel = FAMILIES[family]
        self.terms = kernel.terms(orders)
        self._disks = [slice(start, end) for start, end in pairwise(bounds)]
        radius = np.abs(pixels)

        # Terms with the same radial factor share a row of it.
        radial_terms = self.terms if kernel.radial_depends_on_repetition else [(n, 0) for n, _ in self.terms]
        distinct = sorted(set(radial_terms))
        self._radial = np.array([kernel.scale(n) * np.conj(kernel.radial(n, m, radius)) for n, m in distinct])
        self._radial_rows = [distinct.index(term) for term in radial_terms]

        # exp(−iθ) and its powers. The centre has no angle, so it counts only for ℓ = 0.
        self._repetitions = [m for _, m in self.terms]
        phase = np.divide(np.conj(pixels), radius, out=np.zeros_like(pixels), where=radius > 1e-12)
        self._angular = np.vander(phase, max(self._repetitions) + 1, increasing=True)

    def moments(self, masses: Array) -> Array:
        """Complex moments, disks × terms, of `masses`: each pixel's value times its area on the unit disk."""
        # A real radial factor multiplies real and imaginary parts side by side, at a quarter of the cost.
        angular = self._angular.view(self._radial.dtype)
        products = [self._radial[:, disk] @ (angular[disk] * masses[disk, None]) for disk in self._disks]
        every_pairing = np.array(products).view(complex)  # disks × radial rows × repetitions
        return every_pairing[:, self._radial_rows, self._repetitions]


def image_moments(image: Array, family: str, orders: MomentOrders) -> dict[tuple[int, int], complex]:
    """Moments by (n, ℓ) of a square image, over the disk inscribed in it."""
    width = len(image)
    centres = (2 * np.arange(width) + 1 - width) / width  # of the pixels, between −1 and 1
    pixels = centres[None, :] + 1j * centres[:, None]
    inside = np.abs(pixels) <= 1
    basis = DiskBasis(family, orders, pixels[inside], bounds=[0, int(inside.sum())])
    pixel_area = 4 / width**2
    (moments,) = basis.moments(image[inside] * pixel_area)
    return dict(zip(basis.terms, moments))


class RegionMoments:
    """Moments of every region of a label image with cubic voxels, projected along each axis.

    The disks come from the atlas alone, so they are built once and atrophy is not normalised away.
    """

    def __init__(self, labels: Array, millimetres: float, families: Sequence[str], orders: MomentOrders) -> None:
        """`labels` is 3D, with regions numbered from 1; `millimetres` is the voxels' edge."""
        self._voxels = np.nonzero(labels)
        self._n_regions = int(labels.max())
        n_disks = self._n_regions * len(VIEWS)
        regions = labels[self._voxels].astype(int) - 1

        # Each region has a disk for each view, and each of its voxels falls on one pixel of every such disk.
        disks_shape = (n_disks, max(labels.shape), max(labels.shape))
        hits = []
        for axis in range(len(VIEWS)):
            x, y = np.delete(self._voxels, axis, axis=0)
            hits.append(np.ravel_multi_index((regions * len(VIEWS) + axis, x, y), disks_shape))
        pixels, self._pixel_of_voxel, depth = np.unique(np.concatenate(hits), return_inverse=True, return_counts=True)
        disk, x, y = np.unravel_index(pixels, disks_shape)
        bounds = np.searchsorted(disk, np.arange(n_disks + 1))

        # A disk is centred on its region's centroid, and reaches the corner of the farthest pixel.
        starts = bounds[:-1]
        position = x + 1j * y
        centroids = np.add.reduceat(position * depth, starts) / np.add.reduceat(depth, starts)
        offset = position - centroids[disk]
        radii = np.maximum.reduceat(np.abs(offset), starts) + np.sqrt(0.5)
        radius = radii[disk]
        self._mass_of_voxel = millimetres / radius**2  # its depth, times its pixel's area on the unit disk
        self._bases = {family: DiskBasis(family, orders, offset / radius, bounds.tolist()) for family in families}

    def columns(self, family: str) -> list[str]:
        """The names of a region's moments, such as `axial_n2_l3`."""
        return [f"{view}_n{n}_l{m}" for view, (n, m) in product(VIEWS, self._bases[family].terms)]

    def project(self, volume: Array) -> Array:
        """The projections of all regions of a volume on the labels' grid, as (pixels,) masses on their unit disks."""
        once_a_view = np.tile(volume[self._voxels], len(VIEWS))
        return np.bincount(self._pixel_of_voxel, once_a_view) * self._mass_of_voxel

    def magnitudes(self, projections: Array, family: str) -> Array:
        """Regions × `columns(family)`, from what `project` gave."""
        return np.abs(self._bases[family].moments(projections)).reshape(self._n_regions, -1)
