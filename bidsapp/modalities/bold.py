"""fMRI: one visit's runs become one pooled series in each atlas."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from bidsapp.errors import DataError, Excluded, MissingInputError
from bidsapp.features.connectome import pool_runs, relative_amplitudes
from bidsapp.features.family import PooledSeries
from bidsapp.io.names import stem_of
from bidsapp.io.tsv import matrix_bytes, table_bytes
from bidsapp.modalities.extraction import from_bold
from bidsapp.modalities.limits import check_visit_length
from bidsapp.modalities.loader import (
    CleanScan,
    Figure,
    InAtlas,
    Loaded,
    Loader,
    ScanExclusion,
    ScanFiles,
    Table,
    fingerprint,
)
from bidsapp.modalities.pooling import poolable
from bidsapp.modalities.series import Series, from_table
from bidsapp.readers.ready_made import ReadyMade
from bidsapp.readers.runs import Run
from bidsapp.readers.sources import Source
from bidsapp.settings import ParticipantSettings, Quality

_FINGERPRINT_VALUES = 48


class BoldLoader(Loader):
    """A damaged run costs only itself. A file that is out of reach costs the visit, as it may come back."""

    def __init__(self, settings: ParticipantSettings) -> None:
        self.settings = settings.bold

    def request(self, files: ScanFiles) -> dict[str, Any]:
        limits = {name: limit for name, limit in asdict(self.settings.quality).items() if "_map_" not in name}
        excluded = {"excluded runs": files.excluded_runs} if files.excluded_runs else {}
        return {"quality": limits, **excluded, **files.source.reader.request(self.settings)}

    def load(self, files: ScanFiles, figures: list[Figure]) -> Loaded:
        loaded = Loaded()
        try:
            by_atlas = self._read_runs(files, figures, loaded)
            used = []
            for runs in by_atlas.values():
                used += _add_atlas(runs, files.source, self.settings.quality, loaded)
        except (MissingInputError, DataError) as error:
            return Loaded(exclusions=loaded.exclusions, error=error)
        # A run counts once, however many atlases it is in. Where none is usable, the measures show why.
        qualities = list({series.run.name: series.quality for series in used}.values())
        loaded.measures = _measures(qualities or [figure["quality"] for figure in figures if "quality" in figure])
        if used:
            loaded.measures["regions_missing"] = float(max(series.missing.mean() for series in used))
        loaded.fingerprints = [_fingerprint(series) for series in used]
        return loaded

    def _read_runs(self, files: ScanFiles, figures: list[Figure], loaded: Loaded) -> dict[str, list[Series]]:
        """The usable runs by atlas. What is wrong with the others goes into `loaded`."""
        by_atlas: dict[str, list[Series]] = {}
        damage = []
        for run in files.runs:
            if run.name in files.excluded_runs:
                loaded.exclusions.append(ScanExclusion(files.excluded_runs[run.name], (run.name,)))
                continue
            figure: Figure = {"kind": "run", "name": run.name}
            figures.append(figure)
            try:
                result = self._read_run(run, files.source, figure)
            except DataError as error:
                damage.append(str(error))
                continue
            if isinstance(result, ScanExclusion):
                loaded.exclusions.append(result)
                continue
            for series in result:
                by_atlas.setdefault(series.atlas, []).append(series)
        if damage:
            loaded.error = DataError(" ".join(dict.fromkeys(damage)))
        return by_atlas

    def _read_run(self, run: Run, source: Source, figure: Figure) -> list[Series] | ScanExclusion:
        """One series an atlas."""
        try:
            content = source.reader.load_run(source, run)
            if isinstance(content, ReadyMade):
                return [from_table(run, content, self.settings.quality, figure)]
            return from_bold(run, content, self.settings, figure)
        except Excluded as reason:
            return ScanExclusion(str(reason), (run.name,))


def _add_atlas(runs: list[Series], source: Source, limits: Quality, loaded: Loaded) -> list[Series]:
    """Add one atlas's series to `loaded`, and the pool of those that can be joined. Returns the pooled ones."""
    pooled, exclusions = poolable(runs, limits)
    loaded.exclusions += exclusions
    if pooled and (too_short := _too_short(pooled, limits)):
        loaded.exclusions.append(too_short)
        return []
    tables = []
    for series in runs:
        tables += _tables_of(series, source)
    loaded.atlases.append(InAtlas(_pool(pooled) if pooled else None, tables))
    return pooled


def _too_short(runs: list[Series], limits: Quality) -> ScanExclusion | None:
    try:
        check_visit_length([series.length for series in runs], limits)
    except Excluded as reason:
        return ScanExclusion(str(reason), tuple(series.run.name for series in runs))
    return None


def _tables_of(series: Series, source: Source) -> list[Table]:
    """One run's series and, if it came from an image, its regions' coverage."""
    stem = f"{series.run.name}_atlas-{series.atlas}"
    # A sidecar of the raw dataset has no address in the input.
    companions = [path for path in series.run.companions.values() if path.is_relative_to(source.root)]
    sources = [series.run.file.path, *companions]
    sidecar = {
        "Description": "Denoised region means: kept volumes × regions.",
        **series.quality,
        "Settings": series.settings,
    }
    tables = [Table(f"{stem}_timeseries", matrix_bytes(series.regions, series.values), sources, sidecar)]
    if series.coverage is not None:
        content = table_bytes(["region", "coverage"], zip(series.regions, series.coverage))
        sidecar = {"Description": "The share of each region that lies in the brain mask.", "Settings": series.settings}
        tables.append(Table(f"{stem}_coverage", content, sources, sidecar))
    return tables


def _pool(runs: list[Series]) -> CleanScan:
    first = runs[0]
    shared_entities = {}
    for entity, value in first.run.entities.items():
        if entity != "run" and all(series.run.entities.get(entity) == value for series in runs):
            shared_entities[entity] = value
    values = [series.values for series in runs]
    return CleanScan(
        PooledSeries(first.atlas, first.regions, pool_runs(values), relative_amplitudes(values)),
        stem=stem_of({**shared_entities, "atlas": first.atlas}),
        sources=[series.run.file.path for series in runs],
        settings=first.settings,
    )


def _measures(qualities: list[dict[str, Any]]) -> dict[str, float]:
    """The visit's, from each run's sidecar. Motion is mean framewise displacement in mm over all volumes."""
    measures = {}
    if known := [quality for quality in qualities if "MeanFramewiseDisplacement" in quality]:
        total = sum(quality["MeanFramewiseDisplacement"] * quality["Volumes"] for quality in known)
        measures["motion"] = total / sum(quality["Volumes"] for quality in known)
    if any("MeanFramewiseDisplacementWithBreathing" in quality for quality in qualities):
        measures["breathing_filtered"] = True
    if n_steady := sum(quality["Volumes"] - quality.get("DummyVolumes", 0) for quality in qualities):
        measures["volumes_kept"] = sum(quality["KeptVolumes"] for quality in qualities)
        measures["volumes_lost"] = 1 - measures["volumes_kept"] / n_steady
    for name, worst in (("Shift", max), ("Coupling", min)):
        if values := [quality[name] for quality in qualities if name in quality]:
            measures[name.lower()] = worst(values)
    return {name: value for name, value in measures.items() if math.isfinite(value)}


def _fingerprint(series: Series) -> str:
    values = series.values[np.isfinite(series.values)]
    step = max(len(values) // _FINGERPRINT_VALUES, 1)
    return fingerprint(values[::step])
