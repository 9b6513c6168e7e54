"""The statistics files of FreeSurfer and FastSurfer. Regions come in one order, whatever the version lists."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from bidsapp.errors import Excluded
from bidsapp.io.files import unreadable
from bidsapp.io.tables import read_text

_REMEDY = "Restore it, or run FreeSurfer again for this person."
_PAIRED = (
    *("Lateral-Ventricle", "Inf-Lat-Vent", "Cerebellum-White-Matter", "Cerebellum-Cortex", "Thalamus", "Caudate"),
    *("Putamen", "Pallidum", "Hippocampus", "Amygdala", "Accumbens-area", "VentralDC", "vessel", "choroid-plexus"),
    *("WM-hypointensities", "non-WM-hypointensities", "Cerebral-Cortex", "Cerebral-White-Matter"),
)
_MIDLINE = (
    *("3rd-Ventricle", "4th-Ventricle", "5th-Ventricle", "Brain-Stem", "CSF", "Optic-Chiasm"),
    *("WM-hypointensities", "non-WM-hypointensities"),
    *("CC_Posterior", "CC_Mid_Posterior", "CC_Central", "CC_Mid_Anterior", "CC_Anterior"),
)
_STRUCTURES = (*(f"{side}-{name}" for side in ("Left", "Right") for name in _PAIRED), *_MIDLINE)
# The hemispheres are measured from the surfaces, and stand in the header. Versions differ in a few names.
_OTHER_NAMES = {
    "lhCortexVol": "Left-Cerebral-Cortex",
    "rhCortexVol": "Right-Cerebral-Cortex",
    "lhCerebralWhiteMatterVol": "Left-Cerebral-White-Matter",
    "rhCerebralWhiteMatterVol": "Right-Cerebral-White-Matter",
    "lhCorticalWhiteMatterVol": "Left-Cerebral-White-Matter",
    "rhCorticalWhiteMatterVol": "Right-Cerebral-White-Matter",
    "Left-Thalamus-Proper": "Left-Thalamus",
    "Right-Thalamus-Proper": "Right-Thalamus",
    "ICV": "eTIV",
}
_DKT = (
    *("caudalanteriorcingulate", "caudalmiddlefrontal", "cuneus", "entorhinal", "fusiform", "inferiorparietal"),
    *("inferiortemporal", "isthmuscingulate", "lateraloccipital", "lateralorbitofrontal", "lingual"),
    *("medialorbitofrontal", "middletemporal", "parahippocampal", "paracentral", "parsopercularis", "parsorbitalis"),
    *("parstriangularis", "pericalcarine", "postcentral", "posteriorcingulate", "precentral", "precuneus"),
    *("rostralanteriorcingulate", "rostralmiddlefrontal", "superiorfrontal", "superiorparietal", "superiortemporal"),
    *("supramarginal", "transversetemporal", "insula"),
)
_PARCELS = {"DKT": _DKT, "Desikan-Killiany": (*_DKT, "bankssts", "frontalpole", "temporalpole")}
_MOST_UNLISTED = 3  # a parcel without vertices has no row


class Aseg(NamedTuple):
    """What aseg.stats says."""

    volumes: dict[str, float]  # mm³; NaN for a structure that is not listed
    intracranial_volume: float  # mL; NaN if it is not stated
    surface_holes: int | None  # defects that were mended; many mean a poor scan
    software: str  # with as much of the version as changes the measures


def read_aseg(path: Path) -> Aseg:
    """Refuses a table that is cut short, and raises `Excluded` if there is none."""
    text = read_text(path)
    found = _column(path, text, "Volume_mm3")
    stated_rows = re.search(r"^# NRows +(\d+)", text, re.MULTILINE)
    if stated_rows and len(found) < int(stated_rows[1]):
        raise unreadable(path, f"it has {len(found)} of its {stated_rows[1]} rows", _REMEDY)
    for name, value in re.findall(r"^# Measure [^,]+, *([^,]+),[^,]*, *([\d.]+), *mm\^3", text, re.MULTILINE):
        found[name] = _number(path, value)
    found = {_OTHER_NAMES.get(name, name): value for name, value in found.items()}
    volumes = {name: found.get(name, math.nan) for name in _STRUCTURES}
    holes = re.search(r"^# Measure SurfaceHoles,[^,]*,[^,]*, *(\d+)", text, re.MULTILINE)
    return Aseg(volumes, found.get("eTIV", math.nan) / 1000, int(holes[1]) if holes else None, _software(path, text))


def _software(path: Path, text: str) -> str:
    if path.name != "aseg.stats":
        return "FastSurfer without surfaces"
    if "segstats.py" in text or path.with_name("lh.aparc.DKTatlas.mapped.stats").exists():
        return "FastSurfer"
    release = re.search(r"^# cvs_version \D*?(\d+)\.\d+\.\d+", text.replace("$Id", "\n"), re.MULTILINE)
    return f"FreeSurfer {release[1]}" if release else "FreeSurfer 6 or earlier"  # those state a file's revision


def parcellation_of(path: Path) -> str:
    """That of a hemisphere's statistics, by the file's name."""
    return "DKT" if "DKT" in path.name else "Desikan-Killiany"


def read_thickness(path: Path) -> dict[str, float]:
    """One hemisphere's mean thickness in mm, named as aparcstats2table names it; NaN for a parcel not listed."""
    found = _column(path, read_text(path), "ThickAvg")
    parcels = _PARCELS[parcellation_of(path)]
    # The insula comes last, so a file without it is cut short.
    if "insula" not in found or len(set(parcels) - found.keys()) > _MOST_UNLISTED:
        raise unreadable(path, f"it has {len(found)} of its {len(parcels)} regions", _REMEDY)
    hemisphere = path.name[:2]
    return {f"{hemisphere}_{parcel}_thickness": found.get(parcel, math.nan) for parcel in parcels}


def _column(path: Path, text: str, heading: str) -> dict[str, float]:
    """By structure, the table's values under that heading."""
    header = re.search(r"^# ColHeaders (.*)", text, re.MULTILINE)
    headings = header[1].split() if header else []
    if not {"StructName", heading} <= set(headings):
        raise Excluded(f"{path.name} has no table with a column {heading}. {_REMEDY}")
    values = {}
    for number, line in enumerate(text.splitlines(), 1):
        cells = line.split()
        if not cells or line.startswith("#"):
            continue
        if len(cells) != len(headings):
            raise unreadable(path, f"line {number} has {len(cells)} of its {len(headings)} values", _REMEDY)
        row = dict(zip(headings, cells))
        values[row["StructName"]] = _number(path, row[heading])
    return values


def _number(path: Path, text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?|-?nan", text):
        raise unreadable(path, f"'{text[:40]}' is no volume or thickness", _REMEDY)
    return float(text)
