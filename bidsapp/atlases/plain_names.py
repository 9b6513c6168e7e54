"""Regions' names as people say them, from the abbreviations of CONN, AAL and FreeSurfer."""

import re

from bidsapp.atlases.regions import CORTEX

_HARVARD_OXFORD = (
    *["frontal pole", "insula", "superior frontal gyrus", "middle frontal gyrus"],
    *["inferior frontal gyrus, triangular part", "inferior frontal gyrus, opercular part", "precentral gyrus"],
    *["temporal pole", "anterior superior temporal gyrus", "posterior superior temporal gyrus"],
    *["anterior middle temporal gyrus", "posterior middle temporal gyrus"],
    *["middle temporal gyrus, temporo-occipital part", "anterior inferior temporal gyrus"],
    *["posterior inferior temporal gyrus", "inferior temporal gyrus, temporo-occipital part", "postcentral gyrus"],
    *["superior parietal lobule", "anterior supramarginal gyrus", "posterior supramarginal gyrus", "angular gyrus"],
    *["superior lateral occipital cortex", "inferior lateral occipital cortex", "intracalcarine cortex"],
    *["medial frontal cortex", "supplementary motor area", "subcallosal cortex", "paracingulate gyrus"],
    *["anterior cingulate gyrus", "posterior cingulate gyrus", "precuneus", "cuneus", "orbitofrontal cortex"],
    *["anterior parahippocampal gyrus", "posterior parahippocampal gyrus", "lingual gyrus"],
    *["anterior temporal fusiform cortex", "posterior temporal fusiform cortex", "temporo-occipital fusiform cortex"],
    *["occipital fusiform gyrus", "frontal operculum", "central operculum", "parietal operculum", "planum polare"],
    *["Heschl's gyrus", "planum temporale", "supracalcarine cortex", "occipital pole"],
)
_CONN = dict(zip(CORTEX, _HARVARD_OXFORD, strict=True)) | {
    "MPFC": "medial prefrontal cortex",
    "LP": "lateral parietal cortex",
    "PCC": "posterior cingulate cortex",
    "ACC": "anterior cingulate cortex",
    "AInsula": "anterior insula",
    "RPFC": "rostral prefrontal cortex",
    "SMG": "supramarginal gyrus",
    "FEF": "frontal eye field",
    "IPS": "intraparietal sulcus",
    "LPFC": "lateral prefrontal cortex",
    "PPC": "posterior parietal cortex",
    "IFG": "inferior frontal gyrus",
    "Brain-Stem": "brainstem",
}
_NETWORKS = {
    "DefaultMode": "default-mode",
    "SensoriMotor": "sensorimotor",
    "Visual": "visual",
    "Salience": "salience",
    "DorsalAttention": "dorsal attention",
    "FrontoParietal": "frontoparietal",
    "Language": "language",
    "Cerebellar": "cerebellar",
}
# AAL puts these after the lobe, as in Temporal_Inf.
_AAL_POSITIONS = {"Sup": "superior", "Mid": "middle", "Inf": "inferior", "Ant": "anterior", "Post": "posterior"}
_AAL_POSITIONS |= {"Med": "medial", "Medial": "medial", "Orb": "orbital", "Oper": "opercular", "Tri": "triangular"}
_WORDS = {"cingulum": "cingulate", "supp": "supplementary", "inf": "inferior", "lat": "lateral", "vent": "ventricle"}
_WORDS |= {"bankssts": "banks of the superior temporal sulcus", "heschl": "Heschl's gyrus", "cc": "corpus callosum"}
_JOINED = re.compile(r"(caudal|rostral|anterior|posterior|superior|inferior|middle|medial|lateral|transverse|isthmus)")
_LOBULES = {"12": "I–II", "3": "III", "45": "IV–V", "6": "VI", "7": "VII", "7b": "VIIb", "8": "VIII", "9": "IX"}
_LOBULES |= {"10": "X", "1": "crus I", "2": "crus II", "Crus1": "crus I", "Crus2": "crus II"}
_CEREBELLAR = re.compile(r"(?P<part>Cereb|Ver)(?:el+um_|mis_)?(?P<lobule>Crus\d|[\d_]+b?)")
_SIDES = {
    "left": re.compile(r"( l|_L| \(L\))$|^(Left-|lh[-_.])"),
    "right": re.compile(r"( r|_R| \(R\))$|^(Right-|rh[-_.])"),
}
_KNOWN_ATLASES = re.compile(r"Combined164|HarvardOxford132|Networks32|AAL116|aseg|thickness|aparc.*")


def plain_name(region: str, atlas: str) -> str:
    """Such as "right inferior temporal gyrus, temporo-occipital part" for toITG r. A user's own names are kept."""
    is_freesurfers = region.startswith(("Left-", "Right-", "lh_", "rh_"))
    if not _KNOWN_ATLASES.fullmatch(atlas) and not is_freesurfers:
        return region
    side = next((side for side, pattern in _SIDES.items() if pattern.search(region)), "")
    bare = _SIDES[side].sub("", region) if side else region
    network, _, part = bare.partition(".")
    if network in _NETWORKS:
        words = f"{_CONN.get(part, f'{part.lower()} part')} ({_NETWORKS[network]} network)"
    else:
        words = _CONN.get(bare) or _cerebellar(bare) or _spelt_out(bare)
    return f"{side} {words}".strip()


def _cerebellar(name: str) -> str:
    match = _CEREBELLAR.fullmatch(name)
    lobule = _LOBULES.get(match["lobule"].replace("_", "")) if match else None
    if not match or not lobule:
        return ""
    return (
        f"{'vermis' if match['part'] == 'Ver' else 'cerebellum'}, {lobule if 'crus' in lobule else f'lobule {lobule}'}"
    )


def _spelt_out(name: str) -> str:
    first, *others = name.split("_")
    positions = [_AAL_POSITIONS[word] for word in others if word in _AAL_POSITIONS]
    rest = " ".join([first, *(word for word in others if word not in _AAL_POSITIONS)])
    words = _JOINED.sub(r"\1 ", rest.lower().replace("-", " ")).split()  # FreeSurfer writes inferiortemporal
    return " ".join([*reversed(positions), *(_WORDS.get(word, word) for word in words)])
