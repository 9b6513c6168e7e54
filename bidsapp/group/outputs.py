"""The files of a group result."""

import logging
import re
from dataclasses import asdict, dataclass

import pandas as pd

from bidsapp.evaluation.cohort import Cohort
from bidsapp.group.export import exported_files
from bidsapp.group.people import Inclusion
from bidsapp.group.quality import write_quality
from bidsapp.group.saved_model import SavedModel
from bidsapp.io.results import REPORT, ResultFolder, file_safe, stacked, table_files
from bidsapp.io.tsv import table_bytes
from bidsapp.reports.cohort import group_page, headline
from bidsapp.reports.contents import Summary
from bidsapp.reports.drawing import Plot
from bidsapp.reports.methods import Methods
from bidsapp.reports.overview import flow_diagram, interval_plot
from bidsapp.settings import GroupSettings

log = logging.getLogger("elmwave")
_NO_EFFECT_ON_RESULTS = ("nprocs", "overwrite", "dask_scheduler", "skip_bids_validator")


@dataclass(frozen=True)
class Outputs:
    """All that a group run found."""

    summaries: list[Summary]  # one for each contrast
    methods: Methods
    notes: list[str]  # for the top of the report
    covariates: pd.DataFrame
    inclusion: Inclusion
    cohort: Cohort
    people: pd.DataFrame  # cohort.tsv
    model: SavedModel | None = None


def publish(folder: ResultFolder, outputs: Outputs, settings: GroupSettings) -> None:
    """Write the result whole, and say its headlines. `settings` are recorded with it."""
    inclusion = outputs.inclusion
    about = {
        "Settings": {name: value for name, value in asdict(settings).items() if name not in _NO_EFFECT_ON_RESULTS},
        "Sources": sorted({re.sub("^sub-[^_]+", "sub-*", table.path.name) for table in inclusion.phenotypes.tables}),
        "Simulated": inclusion.is_simulated,
    }
    methods = outputs.methods.text
    if inclusion.is_simulated:
        methods = f"The data are simulated.\n\n{methods}"
    tables = {
        "cohort": outputs.people,
        "exclusions": inclusion.table(),
        "covariates": outputs.covariates,
        "measures": inclusion.measures,
        **_joined_tables(outputs.summaries),
    }

    overview = {
        "flow": flow_diagram(tables["exclusions"], inclusion.n_listed, len(inclusion.people), outputs.summaries)
    }
    if intervals := interval_plot(outputs.summaries):
        overview["intervals"] = intervals

    files = table_files(tables, about) | _pictures(outputs.summaries, overview)
    files["methods.md"] = methods.encode()
    files["methods.bib"] = outputs.methods.bibliography.encode()
    files[REPORT] = group_page(
        outputs.summaries,
        tables,
        outputs.notes,
        methods,
        overview,
        name=settings.name,
        n_included=len(inclusion.people),
        n_listed=inclusion.n_listed,
        is_applied=settings.model is not None,
        is_simulated=inclusion.is_simulated,
    )
    if outputs.model:
        files |= {f"model/{name}": content for name, content in outputs.model.files().items()}
    folder.publish({**files, **(exported_files(outputs.cohort) if settings.export else {})}, about)
    write_quality(folder.final, inclusion.results, inclusion.phenotypes, settings)
    for line in [*outputs.notes, *map(headline, outputs.summaries)]:
        log.info("%s", line)


def _joined_tables(summaries: list[Summary]) -> dict[str, pd.DataFrame]:
    by_name: dict[str, list[pd.DataFrame]] = {}
    for summary in summaries:
        for name, table in summary.tables.items():
            by_name.setdefault(name, []).append(table.assign(contrast=summary.contrast.name))
    return {name: stacked(tables) for name, tables in by_name.items()}


def _pictures(summaries: list[Summary], overview: dict[str, Plot]) -> dict[str, bytes]:
    """The maps, each figure with its data beside it, and Table 1."""
    files: dict[str, bytes] = {}
    plots, tables = dict(overview), {}
    for number, summary in enumerate(summaries, 1):
        prefix = f"{number}_{file_safe(summary.contrast.name)}"
        files |= {f"maps/{prefix}_{name}.nii.gz": content for name, content in summary.maps.items()}
        plots |= {f"{prefix}_{name}": plot for name, plot in summary.figures.items()}
        if summary.primary:
            tables[f"{prefix}_table1"] = summary.table_one
    files |= {f"figures/{name}.svg": plot.svg for name, plot in plots.items()}
    tables |= {name: plot.data for name, plot in plots.items()}
    for name, table in tables.items():
        files[f"figures/{name}.tsv"] = table_bytes(table.columns, table.to_numpy(object))
    return files
