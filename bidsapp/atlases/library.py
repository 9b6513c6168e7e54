"""Atlases by name or file, and the copies of users' atlases that the group level draws its maps with."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from bidsapp.atlases.atlas import Atlas
from bidsapp.atlases.builtin import BUILT_IN, built_in
from bidsapp.atlases.custom import read_atlas, stated_space
from bidsapp.atlases.label_files import atlas_file, find_label_file
from bidsapp.errors import MissingInputError, UsageError, suggestion
from bidsapp.io.files import write_if_changed
from bidsapp.io.records import ATLAS_FOLDER
from bidsapp.registry import SPACES

_BY_FOLDED_NAME = {name.casefold(): name for name in BUILT_IN}


def is_built_in(choice: str) -> bool:
    """Whether a value of --atlas names a built-in atlas, in any letter case."""
    return choice.casefold() in _BY_FOLDED_NAME


def is_file(choice: str) -> bool:
    """Whether a value of --atlas names a user's image."""
    return choice.endswith((".nii", ".nii.gz"))


def atlas_identity(choice: str) -> str:
    """A user's atlas is known by its content, wherever it is mounted."""
    if is_built_in(choice):
        return choice
    atlas = load_atlas(choice)
    return f"{atlas.name} {atlas.digest}"


def load_atlas(choice: str) -> Atlas:
    """One value of --atlas."""
    if is_built_in(choice):
        return built_in(_BY_FOLDED_NAME[choice.casefold()])
    if not is_file(choice):
        raise UsageError(f"--atlas {choice} is no built-in atlas and no NIfTI file. {suggestion(choice, BUILT_IN)}")
    if not Path(choice).exists():
        raise MissingInputError(f"--atlas {choice} does not exist. Check the path, and in a container its mount.")
    modified = tuple(path.stat().st_mtime_ns for path in _files(Path(choice)))
    return _read_once(Path(choice), modified)


@cache
def _read_once(path: Path, _modified: tuple[int, ...]) -> Atlas:
    return read_atlas(path)


def _files(image: Path) -> list[Path]:
    """The image and its label file, as far as they can be read."""
    return [path for path in (image, find_label_file(image)) if path and os.access(path, os.R_OK)]


def image_in_dataset(root: Path, name: str) -> Path | None:
    """The label image that a dataset of ready-made time series has for an atlas, if it has one. It is not opened."""
    folders = [root]
    for parent in (root / "atlases", root / ATLAS_FOLDER):
        folders += [parent / f"atlas-{name}", *sorted(parent.glob("tpl-*"))]
    files = []
    for folder in folders:
        files += [atlas_file(path) for path in sorted(folder.glob("*seg.nii*"))]
    images = [file.path for file in files if name in (file.get("atlas"), file.get("seg"))]
    readable = [image for image in images if os.access(image, os.R_OK)]
    in_known_space = [image for image in readable if stated_space(image) in ("", *SPACES)]
    return next(iter(in_known_space or readable), None)


def keep_copy(image: Path, name: str, output_dir: Path) -> None:
    """Copy a user's atlas and its label file into the output, where `kept_atlas` finds them."""
    for path in _files(image):
        write_if_changed(output_dir / ATLAS_FOLDER / f"atlas-{name}" / path.name, path.read_bytes())


def kept_atlas(name: str, regions: tuple[str, ...], output_dir: Path) -> Atlas | None:
    """The geometry of an atlas that the participant level used, if it is known."""
    copies = (output_dir / ATLAS_FOLDER / f"atlas-{name}").glob("*.nii*")
    newest = max(copies, key=lambda path: path.stat().st_mtime, default=None)
    if newest:
        return _for_drawing(load_atlas(str(newest)), regions)
    atlas = built_in(name) if name in BUILT_IN else None
    return atlas if atlas and len(atlas.regions) == len(regions) else None


def _for_drawing(atlas: Atlas, regions: tuple[str, ...]) -> Atlas | None:
    """A user's atlas with its regions in the order of `regions`; None if it cannot be drawn on the MNI152 brain."""
    (layer,) = atlas.layers
    if len(layer.regions) != len(regions):
        return None
    if layer.space not in ("", *SPACES):
        if not layer.space.startswith("MNI152"):
            return None
        layer = replace(layer, space="")  # the MNI152 templates are near enough to each other for a picture
    if sorted(layer.regions) == sorted(regions):
        order = [layer.regions.index(region) for region in regions]
        layer = replace(layer, regions=regions, members=layer.members[order])
    return replace(atlas, layers=(layer,))
