"""Table 1 of a paper: who is in each class."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.phenotypes.covariates import titles_of
from bidsapp.reports.pages import capitalised, number, p_value, percent

_UNITS = {"age": "years", "head_size": "mL", "motion": "mm", "repetition_time": "s", "MMSE": "points"}
_DECIMALS = {"motion": 2, "CDR": 2, "repetition_time": 2, "head_size": 0, "volumes_kept": 0}
_MOST_CATEGORIES = 6


def table_one(demographics: pd.DataFrame, classes: Sequence[str], sizes: Sequence[int]) -> pd.DataFrame:
    """Text, with a column for each class. `demographics` is one contrast's part of demographics.tsv."""
    rows = [["People, n", *map(str, sizes), ""]]
    for variable, own in demographics.groupby("variable", sort=False):
        title = capitalised(titles_of([str(variable)]))
        by_class = [own[own["class"] == name] for name in classes]
        p = p_value(own.p_value.iloc[0])
        if own.category.isna().all():
            unit = f", {_UNITS[variable]}" if variable in _UNITS else ""
            cells = [_moments(cell.iloc[0], _DECIMALS.get(str(variable), 1)) for cell in by_class]
            rows.append([f"{title}{unit}", *cells, p])
        elif own.category.nunique() > _MOST_CATEGORIES:
            rows.append([f"{title}: how many (people in each)", *(_folded(cell.n) for cell in by_class), p])
        else:
            for position, category in enumerate(own.category.unique()):
                cells = [_share(cell.n[cell.category == category].sum(), cell.n.sum()) for cell in by_class]
                rows.append([f"{title}: {category}", *cells, "" if position else p])
        unknown = [size - int(cell.n.sum()) for size, cell in zip(sizes, by_class)]
        if any(unknown):
            rows.append([f"{title}: unknown, n", *map(str, unknown), ""])
    return pd.DataFrame(rows, columns=["Characteristic", *classes, "p"])


def _moments(cell: pd.Series, decimals: int) -> str:
    mean, sd, least, most = (number(cell[name], decimals) for name in ("mean", "sd", "min", "max"))
    return f"{mean} ± {sd} ({least}–{most})" if cell.n else "n/a"


def _share(count: int, total: int) -> str:
    return f"{count:.0f} ({percent(count / total)})" if total else "n/a"


def _folded(counts: pd.Series) -> str:
    present = counts[counts > 0]
    return f"{len(present)} ({present.min():.0f}–{present.max():.0f})" if len(present) else "n/a"
