"""Frozen, typed settings, and the stated limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsapp.registry import CONNECTOME_ATLASES, MOMENT_FAMILIES, Method

# Stated limits: above what users bring, and refused before the work starts.
MAX_REGIONS = 1_200
MAX_VOLUMES = 20_000
MAX_VOXELS = 100_000_000
MAX_PEOPLE = 10_000
MAX_FEATURE_VALUES = 1_500_000_000
MAX_TABLE_BYTES = 200_000_000
MAX_PERMUTATIONS = 20_000


@dataclass(frozen=True)
class Node2Vec:
    """The graph of strong connections, and the walks that embed it."""

    p: float = 0.1
    q: float = 1.6
    dimensions: int = 32
    walks: int = 10
    walk_length: int = 80
    window: int = 10
    density: float = 0.2
    max_degree: int = 32


@dataclass(frozen=True)
class MomentOrders:
    """The highest orders of the moments."""

    order: int = 4
    repetition: int = 4
    zernike_order: int = 8
    pseudo_zernike_order: int = 6


@dataclass(frozen=True)
class Denoising:
    """The pass band, and the jump in global signal that censors a volume."""

    high_pass: float = 0.008  # Hz
    low_pass: float = 0.09  # Hz
    global_signal_threshold: float = 5.0  # robust SDs


@dataclass(frozen=True)
class Quality:
    """What a run, a visit and a map must have to be used."""

    min_minutes: float = 4.0
    min_degrees_of_freedom: int = 15
    max_mean_fd: float = 0.5  # mm
    min_rows: int = 50
    min_coverage: float = 0.5
    max_missing_regions: float = 0.2
    max_bold_shift: float = 8.0  # mm from the template
    min_coupling: float = 1.25  # of a run's regions, over that of white noise
    max_map_shift: float = 5.0  # mm from the template
    min_map_likeness: float = 0.6  # a correlation with the template's folds
    max_map_missing: float = 15.0  # mL of the cerebrum's grey matter


@dataclass(frozen=True)
class Selection:
    """How the number of selected features is tuned."""

    feature_counts: tuple[int, ...] = (10, 20, 50, 100)
    inner_folds: int = 3


@dataclass(frozen=True)
class Config:
    """The contents of the --config file."""

    node2vec: Node2Vec = Node2Vec()
    moments: MomentOrders = MomentOrders()
    denoising: Denoising = Denoising()
    quality: Quality = Quality()
    selection: Selection = Selection()
    estimators: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def build(self, method: Method, **fixed: Any) -> Any:
        """The method's estimator, with those of the configured and `fixed` parameters that it takes."""
        estimator = method.load()()
        wanted = {**self.estimators.get(method.section, {}), **fixed}
        return estimator.set_params(**{key: wanted[key] for key in estimator.get_params() if key in wanted})


@dataclass(frozen=True)
class ScanChoice:
    """The options that say which of a person's scans are used. None or empty is no restriction."""

    task: str | None = None
    space: str | None = None
    sessions: tuple[str, ...] = ()
    atlases: tuple[str, ...] = ()
    gm_kind: str | None = None

    def includes(self, session: str) -> bool:
        """Whether the session was asked for. A scan without a session belongs to all."""
        return not self.sessions or session in ("", *self.sessions)


@dataclass(frozen=True)
class BoldSettings:
    """The options that say how runs become denoised regional time series."""

    atlases: tuple[str, ...]  # names or paths
    denoise: str
    fd_threshold: float  # mm; 0 censors nothing
    smoothing_fwhm: float  # mm
    denoising: Denoising
    quality: Quality


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of both levels, named as on the command line."""

    bids_dir: Path
    output_dir: Path
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    nprocs: int = 1
    random_seed: int = 0
    skip_bids_validator: bool = False
    config: Config = field(default_factory=Config)
    exclude: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ParticipantSettings(Settings):
    """The participant level's options."""

    fmriprep_dir: Path | None = None
    freesurfer_dir: Path | None = None
    task: str | None = None
    space: str | None = None
    bids_filter_file: Path | None = None
    atlas: tuple[str, ...] = ()
    denoise: str = "conn"
    fd_threshold: float = 0.9
    smoothing_fwhm: float = 0.0
    embedding: str = "exact"
    moments: tuple[str, ...] = MOMENT_FAMILIES
    gm_pattern: str | None = None
    gm_kind: str | None = None
    list_pending: bool = False

    @property
    def scan_choice(self) -> ScanChoice:
        """The part that finding scans needs."""
        return ScanChoice(self.task, self.space, self.session_label, self.atlas, self.gm_kind)

    @property
    def bold(self) -> BoldSettings:
        """The part that denoising needs."""
        return BoldSettings(
            atlases=self.atlas or CONNECTOME_ATLASES,
            denoise=self.denoise,
            fd_threshold=self.fd_threshold,
            smoothing_fwhm=self.smoothing_fwhm,
            denoising=self.config.denoising,
            quality=self.config.quality,
        )


@dataclass(frozen=True, kw_only=True)
class GroupSettings(Settings):
    """The group level's options."""

    measures: tuple[Path, ...] = ()
    participants_file: tuple[Path, ...] = ()
    label_column: str | None = None
    contrast: tuple[str, ...] = ()
    conversion: str | None = None
    horizon: float | None = None  # months
    clinical: tuple[str, ...] = ()
    preset: str = "default"
    features: tuple[str, ...] = ()
    selectors: tuple[str, ...] = ()
    classifiers: tuple[str, ...] = ()
    folds: int | None = None
    repeats: int = 5
    cv: str = "stratified"
    site_column: str | None = None
    confounds: tuple[str, ...] = ()
    harmonize: bool = False
    permutations: int | None = None
    model: Path | None = None
    export: bool = False
    qc_only: bool = False
    name: str = "main"
    overwrite: bool = False
    dask_scheduler: str | None = None
