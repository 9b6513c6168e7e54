"""One line for each plug-in, and the other names that users can choose. Nothing heavy is imported until it is used."""

import pkgutil
from dataclasses import dataclass
from typing import Any, NamedTuple

MOST_DAYS_APART = 180  # scans and diagnoses this close belong to one visit


@dataclass(frozen=True, order=True)
class Modality:
    """One kind of scan, or one table of measures."""

    name: str
    datatype: str  # its results' folder, by BIDS's name if it has one; empty for a table
    confounds: tuple[str, ...]  # its quality measures that a verdict on it allows for
    identifying_family: str  # the one in which people differ most from each other
    is_anatomy: bool  # it may be undated or merged from several visits, and then joins another scan's visit
    loader: str  # as module:Class; it turns a reader's files into what the families get
    window_days: int = MOST_DAYS_APART  # a scan this close to a visit belongs to it

    def __str__(self) -> str:
        return self.name

    @property
    def features(self) -> str:
        """The value of --features that takes all its blocks."""
        return self.name.lower().replace(" ", "-") if self.datatype else self.name

    def load(self) -> Any:
        """The loader's class."""
        return pkgutil.resolve_name(self.loader)


# Edges share global artefacts, logcov can be shrunk to nothing, and embeddings have arbitrary axes.
FMRI = Modality(
    "fMRI",
    "func",
    ("motion", "volumes_kept", "repetition_time"),
    "gsrcov",
    is_anatomy=False,
    loader="bidsapp.modalities.bold:BoldLoader",
)
GREY_MATTER = Modality(
    "grey matter", "anat", (), "moments", is_anatomy=True, loader="bidsapp.modalities.grey_matter:GreyMatterLoader"
)
FREESURFER = Modality(
    "FreeSurfer",
    "freesurfer",
    (),
    "freesurfer",
    is_anatomy=True,
    loader="bidsapp.modalities.freesurfer:FreeSurferLoader",
)
MODALITIES = (FMRI, GREY_MATTER, FREESURFER)  # those of the participant level
TABLE, HIPPOCAMPUS, CLINICAL = "table", "hippocampus", "clinical"  # the families that the group level makes
CLINIC = Modality("clinical data", "", (), CLINICAL, is_anatomy=False, loader="")
CLINICAL_BLOCK = f"{CLINICAL}:data"


def modality_in(datatype: str) -> Modality:
    """That whose results are in a folder of this name."""
    return next(modality for modality in MODALITIES if modality.datatype == datatype)


def table_modality(stem: str) -> Modality:
    """That of one file of --measures. Each is a modality of its own, since each covers other people."""
    return Modality(f"{TABLE}:{stem}", "", (), TABLE, is_anatomy=True, loader="")


# In order of preference, except that any format with fMRI goes before one without.
READERS = {
    "fmriprep": "bidsapp.readers.fmriprep:FmriprepReader",
    "timeseries": "bidsapp.readers.timeseries:TimeseriesReader",
    "segmentations": "bidsapp.readers.segmentations:SegmentationReader",
}
FALLBACK_READER = "segmentations"  # its tools write no BIDS folders, so there is nothing to recognise

FAMILIES = {
    "edges": "bidsapp.features.connectivity:Edges",
    "logcov": "bidsapp.features.connectivity:LogCovariance",
    "gsrcov": "bidsapp.features.connectivity:ResidualCovariance",
    "ampcov": "bidsapp.features.connectivity:AmplitudeCovariance",
    "embedding": "bidsapp.features.embedding:Embedding",
    "moments": "bidsapp.features.moments:Moments",
    "volumes": "bidsapp.features.morphometry:Volumes",
    "voxels": "bidsapp.features.morphometry:Voxels",
    "freesurfer": "bidsapp.features.freesurfer:FreeSurfer",
    TABLE: "bidsapp.features.measures:TableOfMeasures",
    HIPPOCAMPUS: "bidsapp.features.measures:Hippocampus",
    CLINICAL: "bidsapp.features.measures:Clinical",
}
# The primary pipeline's families are listed, so that registering another never changes it.
FUSED_FAMILIES = (
    *("edges", "logcov", "gsrcov", "ampcov", "embedding"),
    *("moments", "volumes", "voxels", "freesurfer", TABLE, HIPPOCAMPUS),
)
FUSED, ANATOMY = "fused", "anatomy"
# The values of --features that stack those of the families that belong to these modalities; None for all.
STACKS = {
    FUSED: None,
    ANATOMY: (GREY_MATTER, FREESURFER),
    FMRI.features: (FMRI,),
    GREY_MATTER.features: (GREY_MATTER,),
}
# Records name these families' versions only from 2 on, as the first release's records name none.
FIRST_FAMILIES = ("edges", "logcov", "gsrcov", "embedding", "moments")


def feature_names() -> list[str]:
    """The values of --features. The clinical data have an option of their own."""
    return [name for name in [*STACKS, *FAMILIES] if name != CLINICAL]


class Method(NamedTuple):
    """A selector or a classifier."""

    title: str
    estimator: str  # as module:Class
    section: str = ""  # its table in the --config file
    citation: str = ""  # follows its title in the methods text

    def load(self) -> Any:
        """The estimator's class."""
        return pkgutil.resolve_name(self.estimator)


NO_SELECTOR = "none"
SELECTORS = {
    "lasso": Method("LASSO", "bidsapp.learning.lasso:LassoSelector", citation="[@tibshirani1996]"),
    "fsasl": Method("FSASL", "bidsapp.learning.fsasl:FSASL", "fsasl", "[@du2015]"),
    "llcfs": Method("LLCFS", "bidsapp.learning.llcfs:LLCFS", "llcfs", "[@zeng2011]"),
    "cfs": Method("CFS", "bidsapp.learning.cfs:CFS", citation="[@hall1999]"),
    "dp": Method("discriminative power", "bidsapp.learning.power:DiscriminativePower", citation="[@urooj2021]"),
}
CLASSIFIERS = {
    "relm": Method("RELM", "bidsapp.learning.elm:RELM", "elm", "[@huang2012]"),
    "ml-relm": Method("ML-RELM", "bidsapp.learning.elm:MLRELM", "elm", "[@lama2022]"),
    "ml-relm-ae": Method("ML-RELM with autoencoders", "bidsapp.learning.elm:AutoencoderRELM", "elm", "[@kasun2013]"),
    "sade-wnn": Method("SaDE-WNN", "bidsapp.learning.wnn:SaDEWNN", "wnn", "[@urooj2021; @brest2006]"),
    "dewnn": Method("DEWNN", "bidsapp.learning.wnn:DEWNN", "wnn", "[@urooj2021]"),
    "ada-dewnn": Method(
        "Ada-DEWNN", "bidsapp.learning.wnn:AdaDEWNN", "wnn", "(in elmwave's reading: F falls linearly)"
    ),
    "ridge": Method("ridge classification", "bidsapp.learning.ridge:Ridge"),
    "logistic": Method("logistic regression", "bidsapp.learning.logistic:Logistic"),
}

MOMENT_FAMILIES = ("rotational", "zernike", "pseudozernike", "pst", "pcet", "pct")
CONNECTOME_ATLASES = ("HarvardOxford132", "Networks32", "Combined164")
MOMENT_ATLAS = "AAL116"
VOXEL_STEP = 2  # `voxels` takes every second voxel of the 2 mm grid
SPACES = ("MNI152NLin6Asym", "MNI152NLin2009cAsym")  # in order of preference
DENOISING = ("conn", "motion-tissue", "global-signal", "36p", "none")
PRESETS = ("default", "connectome", "moments", "full")
LAYOUTS = ("bids", "adni", "oasis3")  # of the simulated study
