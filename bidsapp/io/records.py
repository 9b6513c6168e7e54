"""elmwave's own output: the dataset, and one record for each visit's folder of a modality.

The group level reads only files that a record names, and checks them against it. `storage` changes these folders.
"""

import json
import math
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_origin
from urllib.parse import unquote, urlparse

from bidsapp import __version__
from bidsapp.arrays import Array
from bidsapp.errors import DataError, UsageError, listed
from bidsapp.io.datasets import DESCRIPTION, generated_by
from bidsapp.io.files import json_bytes, read_json, unreadable, write_if_changed
from bidsapp.io.images import read_volume
from bidsapp.io.names import labels_in, stem_of
from bidsapp.io.tables import read_matrix
from bidsapp.registry import FREESURFER, MODALITIES

FORMAT_VERSION = 2
RERUN = "Run the participant level again for this person."
UNREACHABLE = "unreachable"  # in a request, in place of an input's size and time
ATLAS_FOLDER = "sourcedata/atlases"
RECORD, SECTION, THUMBNAIL = ".record.json", ".section.html", ".thumbnail.jpg"
SET_ASIDE = ".set-aside"  # in a visit's folder: why its result is kept but not used
ABSENT, UNFINISHED = ".absent", ".unfinished"  # in a person's folder


@dataclass(frozen=True)
class ScanKey:
    """One modality of one visit. `session` is empty without sessions, and `datatype` is the modality's."""

    subject: str
    session: str
    datatype: str

    @property
    def stem(self) -> str:
        """As in sub-01_ses-M0."""
        return stem_of({"sub": self.subject, "ses": self.session})

    def folder(self, output_dir: Path) -> Path:
        """Where its results are stored."""
        return output_dir / f"sub-{self.subject}" / stem_of({"ses": self.session}) / self.datatype


@dataclass
class Record:
    """What one folder of results was made from, what it holds, and what was left out."""

    request: dict[str, Any]  # the settings and input files that the outputs depend on
    outputs: dict[str, int] = field(default_factory=dict)  # file name: CRC-32
    features: dict[str, dict[str, Any]] = field(default_factory=dict)  # block name: file, regions, settings
    exclusions: list[str] = field(default_factory=list)
    failed: bool = False
    measures: dict[str, float] = field(default_factory=dict)
    visits: list[str] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)  # digests of the content, to notice one scan used twice
    simulated: bool = False
    revision: int = 1  # of the methods that made it
    format_version: int = FORMAT_VERSION

    @property
    def inputs(self) -> list[str]:
        """The files that it was made from, relative to the input folder."""
        return [name for name in self.request if "." in name]

    def as_bytes(self) -> bytes:
        """The content of its file, with a checksum."""
        return json_bytes(asdict(self) | {"checksum": _checksum(asdict(self))})


class DamagedRecord(DataError):
    """A record that running the participant level again will mend."""


def provenance() -> dict[str, Any]:
    """The fields by which a sidecar or saved model says what wrote it."""
    return {"SoftwareName": "elmwave", "SoftwareVersion": __version__, "FormatVersion": FORMAT_VERSION}


def check_version(path: Path, version: object, newest: int) -> None:
    """Refuse a file whose format is newer than `newest`."""
    if isinstance(version, int) and version > newest:
        raise DataError(f"{path} has format version {version}, but this elmwave reads up to {newest}. Upgrade elmwave.")


def check_output_dir(output_dir: Path, inputs: list[Path]) -> None:
    """Refuse to write into the input, or among another tool's results."""
    remedy = "Choose a folder of its own, such as BIDS_DIR/derivatives/elmwave."
    for folder in inputs:
        if _is_part_of_input(output_dir.resolve(), folder.resolve()):
            raise UsageError(f"The output folder {output_dir} is the input, or part of it. {remedy}")
    # People's folders appear only after the description, so this order is safe while other jobs start.
    has_people = any(labels_in(output_dir, "sub"))
    if (output_dir / DESCRIPTION).exists():
        tool, _ = generated_by(read_json(output_dir / DESCRIPTION, "If elmwave wrote it, delete it."))
        if tool != "elmwave":
            raise UsageError(f"The output folder {output_dir} holds {tool or 'another'}'s dataset. {remedy}")
    elif has_people and not any(stored_scans(output_dir, subject) for subject in labels_in(output_dir, "sub")):
        raise UsageError(f"The output folder {output_dir} holds sub-* folders that elmwave did not write. {remedy}")


def _is_part_of_input(output_dir: Path, input_dir: Path) -> bool:
    """Whether it is the input itself, or lies in a person's folder there."""
    if not output_dir.is_relative_to(input_dir):
        return False
    below = output_dir.relative_to(input_dir).parts
    return not below or below[0].startswith("sub-")


def start_dataset(output_dir: Path, source_dir: Path, upstream: str, feature_suffixes: Iterable[str]) -> None:
    """Write the output's dataset_description.json, and a .bidsignore for the tables that BIDS has no names for.

    `upstream` is the name and version of the tool that wrote the input, if it says.
    """
    description = {
        "Name": "elmwave features",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "elmwave", "Version": __version__}],
        "DatasetLinks": {"source": source_dir.absolute().as_uri()},
        "SourceDatasets": [{"URL": source_dir.absolute().as_uri(), "Version": upstream}],
    }
    write_if_changed(output_dir / DESCRIPTION, json_bytes(description))
    suffixes = dict.fromkeys(["timeseries", *feature_suffixes, "coverage", "excluded"])
    ignored = ["*.html", "group", FREESURFER.datatype, *(f"*_{suffix}.*" for suffix in suffixes)]
    write_if_changed(output_dir / ".bidsignore", "".join(f"{line}\n" for line in ignored).encode())


def source_of(output_dir: Path) -> Path | None:
    """The input folder of the last participant run."""
    if not (output_dir / DESCRIPTION).exists():
        return None
    links = read_json(output_dir / DESCRIPTION).get("DatasetLinks")
    link = links.get("source") if isinstance(links, dict) else None
    return Path(unquote(urlparse(link).path)) if link and isinstance(link, str) else None


def upstream_of(output_dir: Path) -> str:
    """The tool and version that wrote the input of the last participant run; empty if that is unknown."""
    if (output_dir / DESCRIPTION).exists():
        match read_json(output_dir / DESCRIPTION):
            case {"SourceDatasets": [{"Version": str(upstream)}]}:
                return upstream
    return ""


def possible_scans(output_dir: Path, subject: str) -> list[ScanKey]:
    """Every folder of the person's that could hold a result."""
    sessions = ["", *sorted(labels_in(output_dir / f"sub-{subject}", "ses"))]
    return [ScanKey(subject, session, modality.datatype) for session in sessions for modality in MODALITIES]


def stored_scans(output_dir: Path, subject: str) -> list[ScanKey]:
    """The person's folders that hold a record."""
    return [scan for scan in possible_scans(output_dir, subject) if (scan.folder(output_dir) / RECORD).exists()]


def is_marked(output_dir: Path, subject: str, mark: str) -> bool:
    """Whether the person's folder has the mark ABSENT or UNFINISHED."""
    return (output_dir / f"sub-{subject}" / mark).exists()


def unfinished_marks(output_dir: Path, subject: str, sessions: Collection[str] = ()) -> list[str]:
    """The marks that a job for these sessions answers for. A job for all sessions answers for every mark."""
    if sessions:
        return [f"{UNFINISHED}_ses-{session}" for session in sessions]
    of_sessions = (output_dir / f"sub-{subject}").glob(f"{UNFINISHED}_*")
    return [UNFINISHED, *(path.name for path in of_sessions)]


def is_unfinished(output_dir: Path, subject: str, sessions: Collection[str] = ()) -> bool:
    """Whether a job that one for these sessions answers for is running, or was stopped."""
    return any(is_marked(output_dir, subject, mark) for mark in unfinished_marks(output_dir, subject, sessions))


def absence(output_dir: Path, subject: str) -> str:
    """The reason for leaving out a person who was set aside; otherwise empty."""
    if is_marked(output_dir, subject, ABSENT):
        return f"No longer in the participant level's input. To use their results all the same, delete sub-*/{ABSENT}."
    return ""


def _checksum(content: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(content).encode())


def read_record(folder: Path) -> Record:
    """A result that was set aside reads as the failure that took its place."""
    record = read_stored_record(folder)
    if (folder / SET_ASIDE).exists():
        reason = (folder / SET_ASIDE).read_text(encoding="utf-8", errors="replace")
        return replace(record, features={}, exclusions=[reason], failed=True)
    return record


def read_stored_record(folder: Path) -> Record:
    """The record as it was written, even if it was set aside. Raises DamagedRecord if it is not sound."""
    path = folder / RECORD
    try:
        content = read_json(path, RERUN)
    except DataError as error:
        raise DamagedRecord(*error.args) from error
    check_version(path, content.get("format_version"), FORMAT_VERSION)
    if content.pop("checksum", None) != _checksum(content):
        raise DamagedRecord(f"{path} does not match its checksum. {RERUN}")
    if wrong := _wrong_fields(content):
        raise DamagedRecord(f"{path} has missing, unknown or malformed fields: {listed(wrong)}. {RERUN}")
    content["request"].pop("elmwave version", None)  # format 1 took any new version for a change of method
    return Record(**content)


def _wrong_fields(content: dict[str, Any]) -> list[str]:
    """A checksum shows only that a record is as it was written, and not that elmwave wrote it."""
    types = {declared.name: declared.type for declared in fields(Record)}
    wrong = [name for name, value in content.items() if name not in types or not _has_type(value, types[name])]
    if "request" not in content:
        wrong.append("request")
    if wrong:
        return wrong
    record = Record(**content)
    if not _has_type(record.request.get("quality", {}), dict[str, float]):
        wrong.append("request")
    # These files are deleted with the result, so they must lie in its folder.
    if not all(map(_is_file_name, record.outputs)):
        wrong.append("outputs")
    if not all(_is_feature(feature, record.outputs) for feature in record.features.values()):
        wrong.append("features")
    return wrong


def _has_type(value: object, annotation: Any) -> bool:
    """Whether a value from JSON fits an annotation such as dict[str, float]."""
    container = get_origin(annotation)
    if container is dict:
        return isinstance(value, dict) and all(_has_type(item, get_args(annotation)[1]) for item in value.values())
    if container is list:
        (item_type,) = get_args(annotation)
        return isinstance(value, list) and all(isinstance(item, item_type) for item in value)
    if annotation is float:
        return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return annotation is Any or isinstance(value, annotation)


def _is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def _is_feature(feature: dict[str, Any], outputs: dict[str, int]) -> bool:
    file = feature.get("file")
    is_stored = isinstance(file, str) and file in outputs
    return is_stored and _has_type(feature.get("regions"), list[str]) and isinstance(feature.get("settings"), dict)


def is_intact(path: Path, checksum: int) -> bool:
    """Whether the file is there, and as its record has it."""
    return path.is_file() and zlib.crc32(path.read_bytes()) == checksum


def read_section(folder: Path) -> str:
    """The result's part of the person's report, as HTML."""
    try:
        return (folder / SECTION).read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise unreadable(folder / SECTION, error, RERUN) from error


def read_feature(path: Path, checksum: int) -> Array:
    """A stored table or image, checked against the CRC-32 in its record."""
    if not path.exists():
        raise unreadable(path, FileNotFoundError(), RERUN)
    values = None
    with suppress(DataError):
        values = read_matrix(path, RERUN)[1] if path.suffix == ".tsv" else read_volume(path)[0]
    # Checked after reading, so that a job which replaces the file meanwhile is noticed too.
    if values is None or not is_intact(path, checksum):
        raise DataError(f"{path} is damaged, or was changed after it was made. {RERUN}")
    return values
