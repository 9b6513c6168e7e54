"""How the classes differ in everything but their images."""

import math
from collections.abc import Collection

import pandas as pd
from scipy import stats

from bidsapp.arrays import Array
from bidsapp.evaluation.cohort import Cohort
from bidsapp.evaluation.study import Contrast
from bidsapp.phenotypes.covariates import APOE4

_COLUMNS = ["variable", "category", "class", "n", "mean", "sd", "min", "max", "p_value"]


def describe_classes(cohort: Cohort, contrast: Contrast, people: Array) -> pd.DataFrame:
    """One row a variable (or category) and class, with the p of Kruskal-Wallis or χ² across the classes.

    `people` is a mask over the cohort.
    """
    covariates = cohort.covariates[people]
    names = [contrast.class_of(code) for code in contrast.encode(cohort.diagnoses[people])]
    classes = pd.Series(pd.Categorical(names, contrast.classes), covariates.index, name="class")
    tables = []
    for name, values in covariates.items():
        if name == APOE4:  # papers count the people with each number of alleles
            values = values.map("{:g}".format, na_action="ignore").astype("category")
        if values.count():
            describe = _counts if values.dtype == "category" else _moments
            tables.append(describe(values.dropna(), classes).assign(variable=name))
    if not tables:
        return pd.DataFrame(columns=_COLUMNS)
    return pd.concat(tables, ignore_index=True).reindex(columns=_COLUMNS)


def _counts(values: pd.Series, classes: pd.Series) -> pd.DataFrame:
    categories = values.cat.remove_unused_categories().rename("category")
    counts = categories.groupby([categories, classes], observed=False).size()
    table = counts.unstack()
    table = table.loc[:, table.any()]
    p = stats.chi2_contingency(table).pvalue if min(table.shape) > 1 else math.nan
    return counts.reset_index(name="n").assign(p_value=p)


def _moments(values: pd.Series, classes: pd.Series) -> pd.DataFrame:
    by_class = values.groupby(classes, observed=False)
    groups = [group for _, group in by_class if len(group)]
    p = stats.kruskal(*groups).pvalue if len(groups) > 1 and values.nunique() > 1 else math.nan
    moments = by_class.agg(n="size", mean="mean", sd="std", min="min", max="max")
    return moments.reset_index().assign(category=None, p_value=p)


def imbalances(demographics: pd.DataFrame, confounds: Collection[str]) -> list[str]:
    """Those of `confounds` that go with diagnosis at p < 0.05."""
    differ = demographics.variable.isin(list(confounds)) & (demographics.p_value < 0.05)
    return demographics.variable[differ].unique().tolist()
