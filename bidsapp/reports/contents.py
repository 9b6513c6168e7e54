"""What the report, the methods text and the tables are made from."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation.cohort import Cohort
from bidsapp.evaluation.models import ContrastModel
from bidsapp.evaluation.study import BASELINE, Contrast
from bidsapp.evaluation.verdict import Verdict
from bidsapp.registry import CLINICAL, HIPPOCAMPUS
from bidsapp.reports.drawing import Plot
from bidsapp.reports.table_one import table_one


@dataclass(frozen=True)
class Summary:
    """One contrast's results."""

    contrast: Contrast
    tables: dict[str, pd.DataFrame]  # by the name of their file; the primary is the first row of `results`
    verdict: Verdict
    imbalances: list[str] = field(default_factory=list)  # the confounds that go with diagnosis
    confusions: list[tuple[str, Array]] = field(default_factory=list)  # each pipeline's title and matrix
    figures: dict[str, Plot] = field(default_factory=dict)  # by name
    maps: dict[str, bytes] = field(default_factory=dict)  # NIfTI, by name
    model: ContrastModel | None = None
    harmonized: list[bool] = field(default_factory=list)  # for each of the primary's folds, whether ComBat could run
    primary_is_named: bool = False
    hippocampus: str = ""  # how it was measured, as a sentence

    @property
    def primary(self) -> dict[str, Any] | None:
        """Its row of `results`; None if nobody could be scored."""
        return next(iter(self.rows("results")), None)

    @property
    def against_hippocampus(self) -> dict[str, Any] | None:
        """The baseline's row of `results`, with the primary's paired difference from it; None if there is none."""
        for row in self.rows("results")[1:]:
            if (row["features"], row["role"]) == (HIPPOCAMPUS, BASELINE):
                title = " / ".join([row["features"], row["selector"], row["classifier"]])
                return row | next(pair for pair in self.rows("comparisons") if pair["second"] == title)
        return None

    @property
    def added_value(self) -> dict[str, Any] | None:
        """The row of `comparisons` for the clinical data with and without images, with both AUCs; or None."""
        clinical = [row for row in self.rows("results") if row["role"] == CLINICAL]
        if not clinical:
            return None
        pairs = [pair for pair in self.rows("comparisons") if pair["second"].startswith(f"{CLINICAL} /")]
        return pairs[-1] | {"auc_clinical": clinical[0]["auc"], "auc_both": clinical[1]["auc"]}

    @property
    def class_sizes(self) -> list[int]:
        """The primary's people in each class, in the contrast's order."""
        _, counts = self.confusions[0]
        return [round(size) for size in counts.sum(axis=1)[::-1]]

    @property
    def table_one(self) -> pd.DataFrame:
        """Who those people are, as text."""
        return table_one(self.tables["demographics"], self.contrast.classes, self.class_sizes)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """For a template."""
        return rows_of(self.tables[table]) if table in self.tables else []


def rows_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For a template. An unknown number stays NaN, but unknown text becomes None, since NaN counts as true."""
    text = table.select_dtypes(exclude="number").astype(object)
    return table.assign(**text.where(text.notna(), None)).to_dict("records")


def hippocampus_in_words(cohort: Cohort) -> str:
    """How the cohort's hippocampal volumes were measured; empty if it has none."""
    blocks = [block for block in cohort.blocks.values() if block.family.name == HIPPOCAMPUS]
    return blocks[-1].family.methods([blocks[-1].example]) if blocks else ""
