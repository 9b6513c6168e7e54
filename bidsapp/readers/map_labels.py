"""Whose scan a file or folder is, and of which visit."""

import re
from pathlib import Path

LABEL = "[A-Za-z0-9+]+"
# ADNI's 002_S_0295 and OASIS's OAS1_0001 must be taken whole: their first part is a site or a study.
_STUDY_ID = r"(?:(?<!\d)\d{3}_S_\d{4,5}|OAS[12]_\d{4})(?!\d)"
_SUBJECT = f"(?:ADNI_)?{_STUDY_ID}|{LABEL}"
_WITH_SEPARATORS = "[A-Za-z0-9][A-Za-z0-9_-]*?"
# SPM puts its prefix, and CAT12 its r, right before sub-.
_NAMED_SUBJECT = re.compile(f"(?:(?<![A-Za-z])|(?<=[cp]\\dr))sub-({_SUBJECT})")
_NAMED_SESSION = re.compile(f"(?:^|[/_])ses-({LABEL})")
# As in 002_S_0295_m06, OAS1_0001_MR1 and OAS30001_Freesurfer53_d0129.
_VISIT_IN_A_STUDY = re.compile(
    rf"(?P<person>{_STUDY_ID}|OAS[34]\d{{4}})(?:_MR|_Freesurfer\d*)?[_-](?P<visit>MR\d|bl|sc|[mMd]\d+)(?![A-Za-z0-9])"
)


def subject_in(path: str, pattern: str = "") -> str:
    """The participant label at {subject}, or else after `sub-` or in a study's own form. Empty if there is none."""
    named = _NAMED_SUBJECT.findall(path) or re.findall(_STUDY_ID, path)
    if "{subject}" not in pattern or (named and "sub-" in pattern + Path(path).name):
        spelling = named[-1] if named else ""
    else:
        spelling = _at_placeholder(path, pattern, "subject")
    return re.sub("^ADNI_|[_-]", "", spelling)  # BIDS allows no separator in a label


def session_in(path: str, pattern: str = "") -> str:
    """The session label at {session}, or else after `ses-`. Empty if there is none."""
    named = _NAMED_SESSION.findall(path)
    if "{session}" not in pattern or (named and "ses-" in pattern + Path(path).name):
        return named[-1] if named else ""
    return re.sub("[_-]", "", _at_placeholder(path, pattern, "session"))


def _at_placeholder(path: str, pattern: str, placeholder: str) -> str:
    """A label holds separators only where the pattern cannot match without them."""
    pieces = re.split(r"(\*\*/|\*|\?|\{\w+\}|\[.+?\])", str(Path(pattern)))
    for subject, session in [(_SUBJECT, LABEL), (_WITH_SEPARATORS, LABEL), (_SUBJECT, _WITH_SEPARATORS)]:
        wildcards = {"**/": "(?:.*/)?", "*": "[^/]*?", "?": "[^/]"}
        for name, entity, label in [("subject", "sub", subject), ("session", "ses", session)]:
            group = f"({label})" if name == placeholder else f"(?:{label})"
            wildcards[f"{{{name}}}"] = f"(?:{entity}-)?{group}"
        expression = "".join(_as_regex(piece, wildcards) for piece in pieces)
        if match := re.search(f"(?:^|/){expression}$", path):
            return match[1]
    return ""


def _as_regex(piece: str, wildcards: dict[str, str]) -> str:
    if piece in wildcards:
        return wildcards[piece]
    if piece.startswith("["):  # a set of characters, which the glob has already checked
        return "."
    return re.escape(piece)


def person_and_visit(name: str) -> tuple[str, str]:
    """From the name or path of a scan or of a FreeSurfer subject. A name of no known form is all the person's."""
    name = name.partition(".long.")[0].replace("\\", "/").rstrip("/")
    # A label with an underscore of its own, as in sub-AD_01, ends only where an entity or a suffix starts.
    labelled = re.findall(r"sub-([\w+-]+?)(?=_[a-z]+-|_(?:T[12]w|FLAIR|pet|asl|dwi|bold)|[./]|$)", name)
    person = re.sub("^ADNI_|[_-]", "", labelled[-1]) if labelled else subject_in(name)
    last_part = name.rpartition("/")[2]
    if in_study := _VISIT_IN_A_STUDY.search(last_part):
        return in_study["person"].replace("_", ""), in_study["visit"]
    session = session_in(name)
    return person or last_part.removesuffix(f"_ses-{session}"), session
