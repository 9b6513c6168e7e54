"""Which columns of a table are measures of the brain, and which must never become features."""

import re
from collections.abc import Sequence

import numpy as np

from bidsapp.arrays import Array
from bidsapp.io.tables import key
from bidsapp.phenotypes.covariate_columns import declared_name
from bidsapp.phenotypes.covariates import is_cognitive_score, words_of
from bidsapp.phenotypes.diagnoses import LABEL_COLUMNS
from bidsapp.phenotypes.labels import is_known_diagnosis

IDENTIFIER, DIAGNOSIS, COVARIATE = "an identifier, date or visit", "a diagnosis", "a covariate"
_BOOKKEEPING = "a measure of quality or of head size"
# A word counts wherever it stands in a name; a whole name only if nothing else does.
_WORDS = {
    IDENTIFIER: (
        "id uid rid ptid imageuid loniuid loniid subject subj participant patient session visit viscode unnamed "
        "date examdate rundate stamp day days month months year years timepoint delay version"
    ),
    DIAGNOSIS: (
        "dx dxchange diagnosis diagnostic diagnosed group label class outcome converter conversion converted "
        "progression progressor dementia demented status"
    ),
    COVARIATE: (
        "age sex gender education educ ses apoe apgen race ethnicity handedness bmi site scanner cohort batch "
        "gds npi npiq nihss hachinski"
    ),
    _BOOKKEEPING: "qc iqr euler holes snr cnr",
}
_WHOLE_NAMES = {
    IDENTIFIER: "index row no nr n number x m run time wave phase",
    DIAGNOSIS: "y target case event",
    COVARIATE: "hand weight height",
    _BOOKKEEPING: "asf mask maskvol maskvoltoetiv",
}
_PATTERNS = {  # anywhere in a name without its punctuation
    IDENTIFIER: r"(?<!cau)date\d*$|birth|^(pt)?dob|^yob|^mrn$|number|(study|image|scan|series|subj|pat)(u?id|no)$",
    DIAGNOSIS: "timeto|duration|onset|survival|followup|censor",
    "a clinical score": "(?<![zwt])scor(e|es)?$|totscore|^gdtotal",
    "from blood or CSF, not from an image": r"abeta|^ab4[02]|ptau|^t?tau(bl)?$|^nfl|gfap|plasma|serum|^csf(a|t|p)",
}
_MOST_CODES = 7


def reason_by_name(column: str) -> str:
    """Why a column of this name is no feature; empty if it may be one."""
    if not key(column):
        return "has no name"
    if key(column) in map(key, LABEL_COLUMNS):
        return DIAGNOSIS
    if is_cognitive_score(column):
        return "a cognitive score"
    if declared_name(column):
        return COVARIATE
    for reason, words in _WORDS.items():
        if words_of(column) & set(words.split()) or key(column) in _WHOLE_NAMES[reason].split():
            return reason
    for reason, pattern in _PATTERNS.items():
        if re.search(pattern, key(column)):
            return reason
    return DIAGNOSIS if is_known_diagnosis(column) else ""


def reason_by_values(values: Array) -> str:
    """Why a column of numbers, with NaN for what is missing, is no feature; empty if it is one."""
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if not present.size:
        return "empty"
    if 2 * len(present) < len(values):
        return "mostly empty"
    if len(distinct) == 1:
        return "constant"
    # A diagnosis or rating under a name that says nothing would give the answer away.
    if len(distinct) <= _MOST_CODES and len(present) >= 3 * len(distinct):
        return f"has only {len(distinct)} values, as codes do"
    # So would a serial number, since studies often number one class after the other.
    is_whole = not (distinct % 1).any()
    if is_whole and (distinct[0] >= 19_000_101 and distinct[-1] <= 21_001_231):
        return "dates"
    is_dense = len(distinct) == len(present) and np.ptp(distinct) < 1.5 * len(distinct)
    is_ascending = len(present) >= 20 and (np.diff(present) >= 0).all() and np.median(np.diff(present)) <= 10
    return "a serial number" if is_whole and len(present) >= 10 and (is_dense or is_ascending) else ""


_UNITS = re.compile("volumes?|vol|total|whole|gr[ae]ymatter|v?gm|[cm]m3|ml$")
_SIDE = "left|lh|l|right|rh|r|"
_HIPPOCAMPUS = re.compile(f"({_SIDE})(?:hippocamp(?:us|al|i)|hippo|hipp|hip)({_SIDE})")
_ADNI_CODES = {"st29sv": "lefthippocampus", "st88sv": "righthippocampus"}


def hippocampus_columns(names: Sequence[str]) -> list[str]:
    """The left and the right hippocampus, or else their total or the only side. Empty if in doubt."""
    by_side: dict[str, list[str]] = {}
    for name in names:
        bare = _UNITS.sub("", _ADNI_CODES.get(key(name), key(name)))
        if match := _HIPPOCAMPUS.fullmatch(bare):
            by_side.setdefault((match[1] + match[2])[:1], []).append(name)
    for sides in (["l", "r"], [""], ["l"], ["r"]):
        if all(side in by_side for side in sides):
            found = [name for side in sides for name in by_side[side]]
            return found if len(found) == len(sides) else []
    return []
