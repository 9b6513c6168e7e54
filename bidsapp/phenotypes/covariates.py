"""The one declaration of what is known about people besides their images and their diagnosis."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from bidsapp.errors import in_words

# Ends the name of a column that --confounds names, where a declared covariate has that name and other sources too.
COLUMN_ALONE = "_column"


class Kind(StrEnum):
    """Whether a covariate's values are numbers or names."""

    QUANTITY = "quantity"
    CATEGORY = "category"


class Role(StrEnum):
    """Which verdicts allow for a covariate."""

    CONFOUND = "confound"
    FMRI_CONFOUND = "confound of fMRI"
    DESCRIPTIVE = "described only"


@dataclass(frozen=True)
class Covariate:
    """A column of the cohort's frame. Letter case and punctuation do not count in `columns`."""

    name: str
    kind: Kind | None  # None: the values decide
    role: Role
    columns: tuple[str, ...]  # the usual names in people's tables, the preferred first
    valid: tuple[float, float] = (-math.inf, math.inf)  # anything else is a slip or a code for "missing"
    other_units: tuple[float, ...] = ()  # factors that bring a table's other usual units to that of `valid`
    lasting: bool = False  # what one visit recorded holds for the others


_AGE = Covariate(
    "age",
    Kind.QUANTITY,
    Role.CONFOUND,
    (
        *("age", "age_at_scan", "age_years", "age_yrs", "age_y", "age_in_years", "age_at_scan_years", "age_scan"),
        *("scan_age", "age_at_mri", "age_mri", "mri_age", "age_at_visit", "age_visit", "visit_age", "age_at_session"),
        *("age_at_exam", "subject_age", "participant_age", "patient_age", "naccage"),
        *("age_bl", "age_baseline", "age_at_baseline", "baseline_age", "age_at_entry"),
    ),
    valid=(0.01, 120),  # years
    other_units=(1 / 12, 1 / 365.25),
)
_SEX = Covariate(
    "sex",
    Kind.CATEGORY,
    Role.CONFOUND,
    ("sex", "gender", "ptgender", "M/F", "sex_at_birth", "biological_sex", "patient_sex", "male", "female", "is_male"),
    valid=(0, 3),
    lasting=True,
)
_SITE = Covariate(
    "site",
    Kind.CATEGORY,
    Role.CONFOUND,
    (
        *("site", "site_id", "site_name", "centre", "center", "site_code", "site_number", "centre_id", "center_id"),
        *("scan_site", "study_site", "imaging_site", "acquisition_site", "institution", "institution_name", "hospital"),
    ),
    valid=(0, math.inf),
    lasting=True,
)
_SCANNER = Covariate(
    "scanner",
    Kind.CATEGORY,
    Role.CONFOUND,
    (
        *("scanner", "scanner_id", "scanner_name", "scanner_type", "mri_scanner"),
        *("manufacturer", "scanner_manufacturer", "vendor", "scanner_vendor"),
        *("manufacturers_model_name", "manufacturer_model_name", "scanner_model", "mfg_model"),
        *("magnetic_field_strength", "field_strength", "fldstreng"),
    ),
    valid=(0, math.inf),
)
_HEAD_SIZE = Covariate(
    "head_size",
    Kind.QUANTITY,
    Role.CONFOUND,
    (
        *("head_size", "icv", "tiv", "etiv", "intracranial_volume", "total_intracranial_volume"),
        *("EstimatedTotalIntraCranialVol", "icv_ml", "tiv_ml", "icv_mm3", "tiv_mm3", "icv_bl", "IntraCranialVol"),
        *("sTIV", "SegmentedTotalIntraCranialVol", "vol_TIV", "DLICV", "ST10CV"),
    ),
    valid=(600, 3500),  # mL
    other_units=(0.001, 1000),  # mm³ and litres
)
_MOTION = Covariate(
    "motion",
    Kind.QUANTITY,
    Role.FMRI_CONFOUND,
    ("motion", "mean_fd", "fd_mean", "func_mean_fd", "mean_framewise_displacement", "framewise_displacement"),
    valid=(0, 8),  # mm
)
_VOLUMES_KEPT = Covariate(
    "volumes_kept",
    Kind.QUANTITY,
    Role.FMRI_CONFOUND,
    ("volumes_kept", "kept_volumes", "n_volumes", "num_retained_volumes"),
    valid=(1, math.inf),
)
_REPETITION_TIME = Covariate(
    "repetition_time",
    Kind.QUANTITY,
    Role.FMRI_CONFOUND,
    ("repetition_time", "tr", "tr_s", "tr_sec", "tr_ms"),
    valid=(0.05, 8),  # seconds
    other_units=(0.001,),  # milliseconds
)
_EDUCATION = Covariate(
    "education",
    None,  # years in some studies, and named levels in others
    Role.DESCRIPTIVE,
    ("education", "education_level", "education_years", "educ", "pteducat"),
    valid=(0, 40),
    lasting=True,
)
_MMSE = Covariate("MMSE", Kind.QUANTITY, Role.DESCRIPTIVE, ("mmse", "mms", "mmse_total", "mmscore"), valid=(0, 30))
_CDR = Covariate("CDR", Kind.QUANTITY, Role.DESCRIPTIVE, ("cdr", "cdr_global", "cdglobal", "cdrtot"), valid=(0, 5))
APOE4 = "APOE4"  # the number of ε4 alleles
_APOE4 = Covariate(
    APOE4,
    Kind.QUANTITY,
    Role.DESCRIPTIVE,
    ("apoe4", "apoe_e4", "apoe4_alleles", "apoe4_carrier", "apoe", "apoe_genotype", "genotype"),
    valid=(0, 2),
    lasting=True,
)

DECLARED = {
    covariate.name: covariate
    for covariate in (
        *(_AGE, _SEX, _SITE, _SCANNER, _HEAD_SIZE),
        *(_MOTION, _VOLUMES_KEPT, _REPETITION_TIME),
        *(_EDUCATION, _MMSE, _CDR, _APOE4),
    )
}

# Long names may stand anywhere in a column's name. Short ones must start a word: "adas" is in "Canadas".
_COGNITIVE_ANYWHERE = re.compile(
    "mmse|mmscore|minimental|cdr|cdglobal|sumbox|sumofboxes|ravlt|cvlt|hvlt|fcsrt|cerad|rbans|mpacc|adascog|"
    "ldeltotal|limmtotal|trabscor|digitscor|logicalmemory|delayedrecall|memory|trailmaking|dementiarating|totalmod|total1[13]|"
    "^adni(ef|lan|vs)|^phc(mem|exf|lan|vsp)|^avdel|^avtot|catanim|catveg|traascor|bnttot|clockscor|copyscor|"
    "logimem|memunits|camcog|fluency|executive|stroop|digitspan|digitsymbol|craft|^animals$|^veg$|^boston$|^totscore|"
    "moca$|mocatot|^ace(r|iii|total|score)?$"
)
_COGNITIVE_WORD = re.compile(
    r"(moca|adas|faq|ecog|pacc|cognit|trails?)[a-z]*|mmst?|mem|cog|acer|aceiii|avlt|tmt[ab]?|bnt|i?adl|wais|wms|[fvp]s?iq|iq"
)


def role_of(name: str) -> Role:
    """A column that is not declared is in the frame only because --confounds named it."""
    return DECLARED[name].role if name in DECLARED else Role.CONFOUND


def title_of(name: str) -> str:
    """The name as it stands in a sentence."""
    return name.removesuffix(COLUMN_ALONE).replace("_", " ")


def titles_of(names: Iterable[str], conjunction: str = "and") -> str:
    """As in "age, head size and site"."""
    return in_words(dict.fromkeys(map(title_of, names)), conjunction)


def words_of(column: str) -> set[str]:
    """The words of a column's name in lower case, parted at punctuation, digits and capitals."""
    at_capitals = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)}
    return at_capitals | set(re.findall("[a-z]+", column.lower()))  # MoCA is one word, whatever its capitals say


def is_cognitive_score(column: str) -> bool:
    """Whether the column's name is that of a test or scale of the kind that diagnoses rest on."""
    joined = re.sub(r"[\W_]", "", column.lower())
    return bool(_COGNITIVE_ANYWHERE.search(joined)) or any(map(_COGNITIVE_WORD.fullmatch, words_of(column)))
