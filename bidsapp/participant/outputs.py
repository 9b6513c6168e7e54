"""What one job makes, gathered in memory so that it can be stored whole."""

from dataclasses import dataclass, field
from typing import Any

from bidsapp.atlases.templates import COARSE_GRID
from bidsapp.errors import Excluded, WriteError, is_out_of_memory
from bidsapp.features.family import FeatureFamily, FeatureTable, Layout, block_name
from bidsapp.io.files import json_bytes
from bidsapp.io.images import nifti_bytes
from bidsapp.io.records import THUMBNAIL, Record, provenance
from bidsapp.io.tsv import matrix_bytes
from bidsapp.modalities.loader import CleanScan, Figure, Loaded, ScanExclusion, Table
from bidsapp.participant.jobs import Recipe, ScanJob
from bidsapp.participant.revisions import current_revision
from bidsapp.reports.person import feature_figures


@dataclass
class Outputs:
    """A job's record, its files by name, and the figures for its section of the report."""

    job: ScanJob
    record: Record
    files: dict[str, bytes] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    error: Exception | None = None  # why the record says that it failed

    def add_table(self, table: Table) -> None:
        """The file and its sidecar."""
        links = [f"bids:source:{self.job.relative(path)}" for path in table.sources]
        self.files[table.stem + table.extension] = table.content
        self.files[f"{table.stem}.json"] = json_bytes({**table.sidecar, "Sources": links, **provenance()})

    def add_feature(self, family: FeatureFamily[Any], table: FeatureTable, scan: CleanScan) -> None:
        """A table or image, which the group level pools with others of equal settings."""
        stem = f"{scan.stem}_{family.suffix.format(variant=table.variant)}"
        regions = list(scan.regions if table.regions is None else table.regions)
        settings = {**scan.settings, **table.settings, **scan.closing_settings}
        if family.version > 1:  # so that it is not pooled with an earlier version's
            settings["FamilyVersion"] = family.version
        sidecar = {"Description": family.description, **scan.sidecar, "Settings": settings}
        if family.layout in (Layout.MATRIX, Layout.BY_REGION):
            sidecar["Rows"] = regions
        if family.layout is Layout.VOXELS:
            stored = Table(stem, nifti_bytes(table.values, COARSE_GRID), scan.sources, sidecar, ".nii.gz")
        else:
            stored = Table(stem, matrix_bytes(table.columns, table.values), scan.sources, sidecar)
        self.add_table(stored)
        block = block_name(family.name, table.variant)
        self.record.features[block] = {"file": stem + stored.extension, "regions": regions, "settings": settings}

    def fail(self, error: Exception) -> None:
        """Record that some or all of the job's files could not be used."""
        self.error = error
        self.record.failed = True
        self.record.exclusions.append(str(error) or repr(error))


def compute_outputs(job: ScanJob, recipe: Recipe) -> Outputs:
    """The job's features, or a record of why there are none. Nothing is written."""
    request = recipe.request(job)
    figures: list[Figure] = []

    def blank() -> Outputs:
        record = Record(request, simulated=job.source.simulated, revision=current_revision())
        return Outputs(job, record, figures=figures)

    outputs = blank()
    try:
        _fill(outputs, _load(job, recipe, figures), recipe)
    except Exception as error:
        if isinstance(error, WriteError) or is_out_of_memory(error):  # that says nothing about the scan
            raise
        exclusions = outputs.record.exclusions
        outputs = blank()
        outputs.record.exclusions = exclusions
        outputs.fail(error)
    if thumbnails := [figure["thumbnail"] for figure in figures if "thumbnail" in figure]:
        outputs.files[THUMBNAIL] = thumbnails[0]
    return outputs


def _load(job: ScanJob, recipe: Recipe, figures: list[Figure]) -> Loaded:
    if isinstance(job.problem, Excluded):
        return Loaded(exclusions=[ScanExclusion(str(job.problem))])
    if job.problem:
        return Loaded(error=job.problem)
    return recipe.loader.load(job, figures)


def _fill(outputs: Outputs, loaded: Loaded, recipe: Recipe) -> None:
    record = outputs.record
    record.exclusions = list(dict.fromkeys(map(str, loaded.exclusions)))  # most reasons hold for every atlas
    if loaded.error:
        outputs.fail(loaded.error)
        if not any(in_atlas.scan for in_atlas in loaded.atlases):
            return
    record.measures = loaded.measures
    record.visits = loaded.visits
    record.fingerprints = loaded.fingerprints
    for in_atlas in loaded.atlases:
        for table in in_atlas.tables:
            outputs.add_table(table)
        if in_atlas.scan:
            _add_features(outputs, in_atlas.scan, recipe)


def _add_features(outputs: Outputs, scan: CleanScan, recipe: Recipe) -> None:
    by_family = {}
    for family in recipe.families:
        by_family[family.name] = family.compute(scan.data, recipe.settings)
        for table in by_family[family.name]:
            outputs.add_feature(family, table, scan)
    outputs.figures += feature_figures(by_family, recipe.settings.node2vec)
