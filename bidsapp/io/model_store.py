"""Nested results as JSON plus named arrays. Nothing is pickled, so opening a file runs no code."""

import hashlib
import io
import json
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.arrays import Array
from bidsapp.errors import MissingInputError
from bidsapp.io.files import json_bytes, read_json, unreadable, write_file
from bidsapp.io.records import check_version, provenance

MODEL_FORMAT_VERSION = 3
_DESCRIPTION = "model.json"
_ARRAYS = "arrays.npz"
_MARK = "$array"
_MAX_BYTES = 4_000_000_000
COPY_AGAIN = "Copy the whole model folder again, unedited."


def _split(tree: Any, arrays: dict[str, Array]) -> Any:
    """`tree` as plain JSON values, with a reference in place of each array, which goes into `arrays`."""
    if is_dataclass(tree):
        tree = {field.name: getattr(tree, field.name) for field in fields(tree)}
    if isinstance(tree, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name] = tree
        return {_MARK: name}
    if isinstance(tree, dict):
        return {name: _split(value, arrays) for name, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_split(value, arrays) for value in tree]
    return tree.item() if isinstance(tree, np.generic) else tree


def _join(tree: Any, arrays: Any) -> Any:
    if isinstance(tree, dict) and _MARK in tree:
        return arrays[tree[_MARK]]
    if isinstance(tree, dict):
        return {name: _join(value, arrays) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_join(value, arrays) for value in tree]
    return tree


def _npz(arrays: dict[str, Any]) -> bytes:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()


def write_checkpoint(path: Path, tree: Any) -> None:
    """Keep a finished job's result. A dataclass comes back as a dict of its fields."""
    arrays: dict[str, Array] = {}
    skeleton = json.dumps(_split(tree, arrays)).encode()
    write_file(path, _npz({"tree": np.frombuffer(skeleton, np.uint8), **arrays}))


def read_checkpoint(path: Path) -> Any:
    """None if there is none, or if a crash of the machine left it damaged."""
    try:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            return _join(json.loads(arrays["tree"].tobytes()), arrays)
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return None


def _checksum(skeleton: Any, content: bytes) -> str:
    digest = hashlib.sha256(content)
    digest.update(json.dumps(skeleton).encode())
    return digest.hexdigest()


def model_files(model: dict[str, Any]) -> dict[str, bytes]:
    """The content of a model folder, by file name."""
    arrays: dict[str, Array] = {}
    skeleton = _split(model, arrays)
    content = _npz(arrays)
    header = provenance() | {"FormatVersion": MODEL_FORMAT_VERSION, "SHA256": _checksum(skeleton, content)}
    return {_DESCRIPTION: json_bytes(header | {"Model": skeleton}), _ARRAYS: content}


def read_model(folder: Path) -> dict[str, Any]:
    """What `model_files` was given, and its `format_version`. `folder` may also be the result that holds it."""
    folder = folder / "model" if (folder / "model" / _DESCRIPTION).exists() else folder
    if not folder.is_dir():
        raise MissingInputError(
            f"--model {folder} is not a folder. Give OUTPUT_DIR/group/NAME/model of a finished run."
        )
    description = read_json(folder / _DESCRIPTION, COPY_AGAIN)
    check_version(folder / _DESCRIPTION, description.get("FormatVersion"), MODEL_FORMAT_VERSION)
    try:
        with zipfile.ZipFile(folder / _ARRAYS) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise ValueError("its arrays are larger than any model's")
        content = (folder / _ARRAYS).read_bytes()
        if description.get("SHA256") != _checksum(description.get("Model"), content):
            raise ValueError(f"it and {_DESCRIPTION} do not match their checksum, so one is damaged")
        with np.load(io.BytesIO(content)) as arrays:
            return _join(description["Model"], arrays) | {"format_version": description["FormatVersion"]}
    except (OSError, ValueError, KeyError, TypeError, NotImplementedError, zipfile.BadZipFile) as error:
        raise unreadable(folder / _ARRAYS, error, COPY_AGAIN) from error
