"""The --config file, which sets each method's own parameters."""

import math
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bidsapp.errors import MissingInputError, UsageError, suggestion
from bidsapp.registry import CLASSIFIERS, SELECTORS
from bidsapp.settings import MAX_VOLUMES, Config, Denoising, MomentOrders, Node2Vec, Quality, Selection

_SECTIONS: dict[str, Any] = {
    "node2vec": Node2Vec,
    "moments": MomentOrders,
    "denoising": Denoising,
    "quality": Quality,
    "selection": Selection,
}
_METHODS = [*SELECTORS.values(), *CLASSIFIERS.values()]
SET_BY_THE_PIPELINE = {"k", "C", "n_clusters", "standardize", "random_state"}
# Inclusive ranges. Any other number must lie above 0 and at most at 10,000.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["density", "max_missing_regions", "momentum", "min_coverage", "min_map_likeness"], (0, 1)),
    **dict.fromkeys(["order", "zernike_order", "pseudo_zernike_order"], (1, 20)),
    **dict.fromkeys(["high_pass", "min_minutes", "min_coupling", "epochs"], (0, 10_000)),
    **dict.fromkeys(["depth", "autoencoder_layers"], (1, 20)),
    "repetition": (0, 20),
    "walk_length": (2, 1_000),
    "dimensions": (1, 256),
    "max_degree": (1, 200),
    "inner_folds": (2, 20),
    "population": (4, 2_000),
    "min_rows": (3, MAX_VOLUMES),
}
_WORDS = {"wavelet": ("morlet", "gaussian")}


def section_defaults(section: str) -> dict[str, Any]:
    """Every key that a [section] of the file may have, with its default."""
    if section in _SECTIONS:
        return asdict(_SECTIONS[section]())
    parameters: dict[str, Any] = {}
    for method in _METHODS:
        if method.section == section:
            estimator_class = method.load()
            parameters |= estimator_class().get_params()
    return {key: value for key, value in parameters.items() if key not in SET_BY_THE_PIPELINE}


def read_config(path: Path) -> Config:
    """The file's settings, each checked for its type and range. What it leaves out keeps its default."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise MissingInputError(f"{path}: {error.strerror}. Check the path given to --config.") from error
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from error
    try:
        checked = {section: _checked_table(section, table) for section, table in tables.items()}
        own = {name: kind(**checked.pop(name, {})) for name, kind in _SECTIONS.items()}
        if own["denoising"].high_pass >= own["denoising"].low_pass:
            raise ValueError("[denoising] high_pass must be below low_pass.")
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error
    return Config(**own, estimators=checked)


def _checked_table(section: str, table: object) -> dict[str, Any]:
    sections = [*_SECTIONS, *(method.section for method in _METHODS if method.section)]
    if section not in sections or not isinstance(table, dict):
        raise ValueError(f"'{section}' is not a [table] of settings. {suggestion(section, sections)}")
    defaults = section_defaults(section)
    unknown = [key for key in table if key not in defaults]
    if unknown:
        raise ValueError(f"[{section}] has no key '{unknown[0]}'. {suggestion(unknown[0], defaults)}")
    return {key: _checked_value(key, value, defaults[key]) for key, value in table.items()}


def _checked_value(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        values = value if isinstance(value, list) and value else [value]
        return tuple(sorted({_checked_value(key, item, default[0]) for item in values}))
    if isinstance(default, float) and type(value) is int:
        value = float(value)
    if type(value) is not type(default):
        raise ValueError(f"{key} must be a value like {str(default).lower()}, not {value!r}.")
    if key in _WORDS and value not in _WORDS[key]:
        raise ValueError(f"{key} cannot be '{value}'. {suggestion(value, _WORDS[key])}")
    if type(value) in (int, float):
        low, high = _RANGES.get(key, (math.ulp(0), 10_000))
        if not low <= value <= high:
            start = f"at least {low:g}" if key in _RANGES else "above 0"
            raise ValueError(f"{key} must be {start} and at most {high:g}, not {value}.")
    return value
