"""elmwave's features in Python."""

from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from bidsapp.errors import DataError, listed
from bidsapp.features.measures import source_of
from bidsapp.group.blocks import BlockLoader
from bidsapp.group.covariate_sources import CovariateOptions, read_covariates
from bidsapp.group.export import block_frame
from bidsapp.group.feature_choice import Features, blocks_for
from bidsapp.group.head_size import choose_head_sizes
from bidsapp.group.inclusion import include
from bidsapp.options import parse
from bidsapp.phenotypes.labels import labels_in_contrasts
from bidsapp.phenotypes.targets import Exclusion
from bidsapp.settings import GroupSettings


def load_features(
    bids_dir: str | PathLike[str], output_dir: str | PathLike[str], features: str, options: Sequence[object] = ()
) -> pd.DataFrame:
    """One block as people × features, indexed by `participant_id`, with NaN for a missing region.

    Parameters
    ----------
    bids_dir, output_dir : as on the command line.
    features : a value of --features that names one block, such as "volumes" or "edges:Networks32".
    options : those of the group level that choose people and visits, such as ["--conversion", "MCI:AD"].

    Each person gives the visit that the group level would take. Grey-matter features are divided by head size, and
    nothing else is done that a fold would learn: embeddings are not aligned, and measures not scaled.
    """
    settings = parse([str(word) for word in (bids_dir, output_dir, "group", *options)], default_cores=lambda: 1)
    assert isinstance(settings, GroupSettings)
    inclusion = include(settings, needs_label=False)
    if labels := labels_in_contrasts(settings.contrast):
        others = [person.label for person in inclusion.people if person.diagnosis not in labels]
        inclusion = inclusion.excluding(Exclusion(label, "In no class of --contrast.") for label in others)
    head_sizes = choose_head_sizes(inclusion, settings.label_column)
    inclusion = head_sizes.applied_to(inclusion)
    people = inclusion.people
    covariates = read_covariates(inclusion, CovariateOptions.of(settings), head_sizes.source)
    loader = BlockLoader(head_sizes, covariates, settings.nprocs)

    inventory = {name: np.ones(1, bool) for person in people for name in person.blocks}
    if hippocampus := loader.hippocampus(people):
        inventory[hippocampus.name] = hippocampus.present
    names = blocks_for(Features.parse(features), inventory, hints=())
    if len(names) != 1:
        raise DataError(f"'{features}' must name one block. There are {listed(names or sorted(inventory), 30)}.")
    (name,) = names
    block = hippocampus if hippocampus and source_of(name) != name else loader.load([name], people)[name]
    return block_frame(block, [person.label for person in people])
