"""Which pipelines run for a contrast. This is fixed from who has what, before any result is seen."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from bidsapp.errors import DataError, listed
from bidsapp.evaluation.statistics import MOST_SEQUENTIAL_DRAWS
from bidsapp.evaluation.study import BASELINE, MODALITY, PRIMARY, Pipeline
from bidsapp.evaluation.training import permutes_at_once
from bidsapp.features.family import load_family, modality_of
from bidsapp.features.measures import source_of
from bidsapp.group.feature_choice import (
    Features,
    Inventory,
    blocks_for,
    hippocampus_in,
    is_variant,
    that_most_people_have,
    variants_of,
)
from bidsapp.registry import (
    ANATOMY,
    CLINICAL,
    CLINICAL_BLOCK,
    FREESURFER,
    FUSED,
    GREY_MATTER,
    HIPPOCAMPUS,
    NO_SELECTOR,
    STACKS,
)
from bidsapp.settings import GroupSettings

DEFAULT_PERMUTATIONS = 1000
_FOLDS, _CONNECTOME_FOLDS = 5, 10


class Cell(NamedTuple):
    """A pipeline as it is asked for. `grid` names the pipelines that a user might pick the best of."""

    features: Features
    selector: str
    classifier: str
    grid: str = ""


@dataclass(frozen=True)
class PipelineOptions:
    """The options that choose the pipelines."""

    preset: str
    features: tuple[Features, ...]
    selectors: tuple[str, ...]
    classifiers: tuple[str, ...]
    folds: int | None
    permutations: int | None

    @classmethod
    def of(cls, settings: GroupSettings) -> "PipelineOptions":
        """Refuses unknown features."""
        features = tuple(map(Features.parse, settings.features))
        return cls(
            settings.preset, features, settings.selectors, settings.classifiers, settings.folds, settings.permutations
        )

    @property
    def names_pipelines(self) -> bool:
        """Whether they replace the preset. Beside a preset, a lone fused:ATLAS only settles the primary's atlas."""
        if self.selectors or self.classifiers:
            return True
        if self.preset != "default" and len(self.features) == 1:
            return not (self.features[0].family == FUSED and self.features[0].variant)
        return bool(self.features)


def choose_pipelines(options: PipelineOptions, inventory: Inventory, *, has_confounds: bool) -> list[Pipeline]:
    """The primary, the baselines, those with clinical data, each modality alone, then the exploratory pipelines."""
    cells = _named_cells(options) if options.names_pipelines else _preset_cells(options.preset, inventory)
    others = [_pipeline(cell, options, inventory) for cell in cells]
    if options.names_pipelines and len(others) == 1:
        primary = replace(others[0], role=PRIMARY, is_named=True)
    else:
        primary = replace(_pipeline(Cell(Features(FUSED), NO_SELECTOR, "ridge"), options, inventory), role=PRIMARY)
    baselines = _baselines(primary, inventory, has_confounds=has_confounds)
    alone = _each_modality(primary, options, inventory)

    # A cell that is also the primary or a baseline runs once, in that role, and stays in its grid.
    chosen: dict[str, Pipeline] = {}
    for pipeline in [
        primary,
        *baselines,
        *with_the_clinic(primary, inventory),
        *alone,
        *(other for other in others if other.blocks),
    ]:
        chosen[pipeline.title] = replace(chosen.get(pipeline.title, pipeline), grid=pipeline.grid)
    return [_with_permutations(pipeline, options.permutations) for pipeline in chosen.values()]


def _named_cells(options: PipelineOptions) -> list[Cell]:
    choices = (
        options.features or [Features(FUSED)],
        options.selectors or [NO_SELECTOR],
        options.classifiers or ["ridge"],
    )
    combinations = list(product(*choices))
    grid = "named" if len(combinations) > 1 else ""
    return [Cell(features, selector, classifier, grid) for features, selector, classifier in combinations]


def _preset_cells(preset: str, inventory: Inventory) -> list[Cell]:
    if preset == "default":
        return [
            Cell(Features("embedding"), "lasso", "relm", preset),
            Cell(Features("embedding"), "lasso", "ml-relm", preset),
            Cell(Features("moments"), "dp", "sade-wnn", preset),
        ]
    grids = {
        "connectome": ("embedding", ["lasso", "fsasl", "llcfs", "cfs"], ["relm", "ml-relm"]),
        "moments": ("moments", ["dp"], ["dewnn", "ada-dewnn", "sade-wnn"]),
    }
    wanted = {grid: definition for grid, definition in grids.items() if preset in (grid, "full")}
    cells = []
    for grid, (family, selectors, classifiers) in wanted.items():
        for variant, classifier, selector in product(
            variants_of(load_family(family), inventory), classifiers, selectors
        ):
            cells.append(Cell(Features(family, variant), selector, classifier, grid))
    if not cells:
        needed = " or ".join(family for family, _, _ in wanted.values())
        raise DataError(f"--preset {preset} needs {needed} features, and nobody has them. Choose another preset.")
    return cells


def _pipeline(cell: Cell, options: PipelineOptions, inventory: Inventory) -> Pipeline:
    wanted = blocks_for(cell.features, inventory, hints=[features.variant for features in options.features])
    if not wanted and options.names_pipelines:
        raise DataError(f"Nobody has {cell.features} features. There are {listed(sorted(inventory))}.")
    needs = that_most_people_have(wanted, inventory)
    left_out = tuple(block for block in wanted if block not in needs)
    blocks = needs
    if cell.features.family in STACKS:
        # Among a hundred regions a ridge dilutes the one that is known to matter, so it gets a weight of its own.
        blocks += tuple(block for block in hippocampus_in(inventory) if source_of(block) in needs)

    # The connectome preset has ten folds, as in Lama et al.
    is_connectome_preset = cell.grid == "connectome" or (options.preset == "connectome" and not options.names_pipelines)
    folds = options.folds or (_CONNECTOME_FOLDS if is_connectome_preset else _FOLDS)
    names = (str(cell.features), cell.selector, cell.classifier)
    return Pipeline(*names, blocks, needs, folds, grid=cell.grid, left_out=left_out)


def _baselines(primary: Pipeline, inventory: Inventory, *, has_confounds: bool) -> list[Pipeline]:
    """On the primary's people and folds."""
    linear = replace(primary, selector=NO_SELECTOR, classifier="logistic", role=BASELINE, is_named=False, left_out=())
    baselines = [linear]
    if has_confounds:
        baselines.append(replace(linear, features="confounds", blocks=()))
    for block in hippocampus_in(inventory):
        needs = (*primary.needs, block)
        baselines.append(replace(linear, features=HIPPOCAMPUS, classifier="ridge", blocks=(block,), needs=needs))
    return baselines


def with_the_clinic(primary: Pipeline, inventory: Inventory) -> list[Pipeline]:
    """The clinical data without the images and with them, on the same people: those who have both."""
    if CLINICAL_BLOCK not in inventory:
        return []
    needs = (*primary.needs, CLINICAL_BLOCK)
    alone = Pipeline(CLINICAL, NO_SELECTOR, "ridge", (CLINICAL_BLOCK,), needs, primary.folds, role=CLINICAL)
    return [alone, replace(alone, features=f"{primary.features}+{CLINICAL}", blocks=(*primary.blocks, CLINICAL_BLOCK))]


def _each_modality(primary: Pipeline, options: PipelineOptions, inventory: Inventory) -> list[Pipeline]:
    """A fused primary's modalities alone, and those that it left out, each on everyone who has it."""
    fused = Features.parse(primary.features)
    modalities = list(dict.fromkeys(map(modality_of, [*primary.needs, *primary.left_out])))
    if fused.family != FUSED or len(modalities) < 2:
        return []
    choices = [Features.parse(modality.features) for modality in modalities]
    if {GREY_MATTER, FREESURFER} < set(modalities):  # all that one T1w image gives
        choices.insert(0, Features(ANATOMY))
    if fused.variant:  # the atlas, where a modality has a choice of them
        has_it = {modality_of(block).features for block in primary.needs if is_variant(block, fused.variant)}
        choices = [choice._replace(variant=fused.variant) if choice.family in has_it else choice for choice in choices]
    pipelines = [_pipeline(Cell(features, NO_SELECTOR, "ridge"), options, inventory) for features in choices]
    is_stack = (primary.selector, primary.classifier) == (NO_SELECTOR, "ridge")
    others = [pipeline for pipeline in pipelines if not is_stack or pipeline.needs != primary.needs]
    return [replace(pipeline, role=MODALITY, folds=primary.folds) for pipeline in others]


def _with_permutations(pipeline: Pipeline, asked: int | None) -> Pipeline:
    """Unasked, only the primary is permuted: training them all again for each draw would turn minutes into days."""
    if asked is not None:
        return replace(pipeline, permutations=asked)
    if pipeline.role != PRIMARY:
        return pipeline
    if permutes_at_once(pipeline.selector, pipeline.classifier):
        return replace(pipeline, permutations=DEFAULT_PERMUTATIONS)
    return replace(pipeline, permutations=MOST_SEQUENTIAL_DRAWS, stops_early=True)
