"""The words for diagnoses: which mean the same, which is the worse, and how a contrast names them."""

import re
from collections.abc import Callable, Collection, Iterable

from bidsapp.errors import UsageError

CONTROLS = "HC"
CONVERTER, STABLE = "CONVERTER", "STABLE"
# From most to least impaired, each with its other spellings.
KNOWN = {
    "AD": ["alzheimer", "alzheimers", "alzheimersdisease", "alzheimerdisease"],
    "DEMENTIA": ["demented"],
    "PMCI": [],
    "LMCI": ["latemci"],
    "MCI": ["mildcognitiveimpairment"],
    "SMCI": [],
    "EMCI": ["earlymci"],
    "SMC": [],
    "SCD": [],
    CONTROLS: [
        *("cn", "nc", "control", "controls", "ctrl", "ctl", "healthy", "healthycontrol", "healthycontrols"),
        *("normal", "normalcontrol", "cognitivelynormal", "nondemented"),
    ],
}
SPELLINGS = {spelling: name for name, others in KNOWN.items() for spelling in [name.lower(), *others]}
USUAL_SPELLING = {name: name for name in KNOWN} | {"DEMENTIA": "Dementia", "PMCI": "pMCI", "SMCI": "sMCI"}
_STAGES = {CONTROLS: 0, "SMC": 0, "SCD": 0, "AD": 2, "DEMENTIA": 2} | {name: 1 for name in KNOWN if "MCI" in name}
# Labels that tell what became of someone after their scan.
_PROGRESSES = re.compile(r"(p|c|prog(ressive)?)mci|mci(p|c|conv\w*|prog\w*)|conver(t[eo]rs?|ted)|progress(ors?|ive|ed)")
_STAYS = re.compile(r"(s|nc|stable)mci|mci(s|nc|stable)|(mci)?non(conv|progress)\w*|stable")
_NUMBER = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)")

ContrastClasses = tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]  # names, and the diagnoses in each


def canonical(text: str) -> str:
    """What a label is compared by: CN and "healthy control" give HC, 1.0 gives 1, and any other word its capitals."""
    if _NUMBER.fullmatch(text.strip()):
        return f"{float(text.replace(',', '.')):.15g}"
    # A sign is part of a label such as AD+ or MCI-, so only spaces, dots and apostrophes are passed over.
    spelling = re.sub(r"[\s_.'’]|(?<=\w)-(?=\w)", "", text.casefold())
    return SPELLINGS.get(spelling, " ".join(text.split()).upper())


def is_known_diagnosis(text: str) -> bool:
    """Whether the text is one of the usual spellings of a diagnosis."""
    return canonical(text) in KNOWN


def is_prognosis(label: str) -> bool:
    """Whether the label, such as pMCI, says what happened later."""
    return progresses(label) or bool(_STAYS.fullmatch(_letters(label)))


def progresses(label: str) -> bool:
    """Whether the label, such as pMCI, says that the person got worse."""
    return bool(_PROGRESSES.fullmatch(_letters(label)))


def _letters(label: str) -> str:
    return re.sub(r"[\W_]", "", label.casefold())


def prognoses_in_contrasts(contrasts: Iterable[str]) -> frozenset[str]:
    """The labels that only their class's name shows to be a prognosis, as the 1 of pMCI=1:sMCI=0."""
    sides = [side for contrast in contrasts for side in contrast.split(":")]
    return frozenset(labels_in_contrasts(side for side in sides if is_prognosis(side.rpartition("=")[0])))


def stage_of(label: str) -> float | None:
    """Higher is more impaired: 0 for controls, 1 for MCI and 2 for dementia, or a rating's own value."""
    return float(label) if _NUMBER.fullmatch(label) else _STAGES.get(label)


def labels_in_contrasts(contrasts: Iterable[str]) -> set[str]:
    """Every label that the values of --contrast may name. A plus sign may join two labels, or be part of one."""
    labels = []
    for contrast in contrasts:
        for side in contrast.split(":"):
            members = side.rpartition("=")[2]
            labels += [members, *members.split("+")]
    return {canonical(label) for label in labels}


def parse_contrast(
    text: str, present: Collection[str], spell: Callable[[str], str] = str, option: str = "--contrast"
) -> ContrastClasses:
    """The classes of `AD:HC`, `AD:MCI:HC`, `EMCI+LMCI:CN` or `AD=0.5+1+2:HC=0`.

    `present` are the cohort's labels. `spell` gives a label as it is to be shown.
    """
    names, members = [], []
    for side in text.split(":"):
        # A sign can be part of a label that is present, as in MCI+.
        name, _, joined = ("", "", side) if canonical(side) in present else side.rpartition("=")
        labels = [joined] if canonical(joined) in present else joined.split("+")
        names.append(name.strip() or "+".join(spell(label.strip()) for label in labels))
        members.append(tuple(map(canonical, labels)))
    named = [label for side in members for label in side]
    if len(set(map(str.casefold, names))) < max(len(names), 2) or "" in named or len(set(named)) < len(named):
        examples = "MCI:AD or HC:MCI" if option == "--conversion" else "AD:HC, EMCI+LMCI:CN or AD=0.5+1+2:HC=0"
        raise UsageError(f"{option} {text} must name two or more different classes, as in {examples}.")
    return tuple(names), tuple(members)
