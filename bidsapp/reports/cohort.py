"""The group report."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from bidsapp.registry import CLASSIFIERS, SELECTORS
from bidsapp.reports.contents import Summary, rows_of
from bidsapp.reports.pages import number, render


def group_page(
    summaries: Sequence[Summary],
    tables: Mapping[str, pd.DataFrame],
    notes: list[str],
    methods: str,
    *,
    name: str,
    n_included: int,
    n_listed: int,
    is_applied: bool,
    is_simulated: bool,
) -> bytes:
    """The whole page. `tables` are those of all contrasts; `is_applied` means that a saved model made the scores."""
    return render(
        "group.html",
        title="A saved model on a cohort" if is_applied else "Classification report",
        summaries=summaries,
        exclusions=rows_of(tables["exclusions"]),
        covariates=rows_of(tables["covariates"]),
        measures=rows_of(tables["measures"]),
        hippocampus_sentence=hippocampus_sentence,
        is_scored=not tables["results"].empty,
        notes=notes,
        methods=methods,
        result_name=name,
        n_included=n_included,
        n_listed=n_listed,
        is_applied=is_applied,
        simulated=is_simulated,
        titles={key: method.title for key, method in (SELECTORS | CLASSIFIERS).items()},
    ).encode(errors="replace")


def headline(summary: Summary) -> str:
    """One contrast's result in a line, for the terminal."""
    primary = summary.primary
    if primary is None:
        return f"{summary.contrast.name}: {summary.verdict.text}"

    def with_interval(metric: str) -> str:
        low, high = number(primary[f"{metric}_low"]), number(primary[f"{metric}_high"])
        return f"{number(primary[metric])} (95% interval {low} to {high})"

    score = f"AUC {with_interval('auc')}"
    if primary["adjusted_for"]:
        score += f", adjusted {with_interval('auc_adjusted')}"
    return f"{summary.contrast.name}: {score}. {summary.verdict.text} {hippocampus_sentence(summary)}".strip()


def hippocampus_sentence(summary: Summary) -> str:
    """The primary against hippocampal volume; empty if the cohort has none."""
    row = summary.against_hippocampus
    if row is None:
        return ""
    alone = f"Hippocampal volume alone has an AUC of {number(row['auc'])}"
    difference, low, high = (row[f"auc_difference{end}"] for end in ("", "_low", "_high"))
    if math.isnan(low):
        return f"{alone}; these people allow no paired comparison with it."
    if low > 0:
        outcome = "the model beats it"
    elif high < 0:
        outcome = "the model does worse"
    else:
        outcome = "the model is not shown to beat it"
    return f"{alone}; {outcome} (paired difference {difference:+.2f}, 95% interval {low:+.2f} to {high:+.2f})."
