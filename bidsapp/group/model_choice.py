"""Which of a saved model's contrasts and modalities are applied to a new cohort."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bidsapp.errors import UsageError, listed
from bidsapp.evaluation.models import ContrastModel
from bidsapp.evaluation.study import Contrast
from bidsapp.features.family import family_name_of, modality_of
from bidsapp.group.analyses import CONVERSION
from bidsapp.group.feature_choice import ENOUGH_PEOPLE, Features
from bidsapp.group.measures import ModelColumns
from bidsapp.group.people import Participant
from bidsapp.group.saved_model import SavedModel
from bidsapp.io.tables import key
from bidsapp.phenotypes.labels import (
    CONTROLS,
    USUAL_SPELLING,
    canonical,
    is_prognosis,
    parse_contrast,
    progresses,
    stage_of,
)
from bidsapp.registry import TABLE


def with_contrasts(saved: SavedModel, model_dir: Path, asked_for: Sequence[str], *, is_conversion: bool) -> SavedModel:
    """Only the contrasts that --contrast or --conversion names, if they name any, each with the model for it."""
    known = {diagnosis for model in saved.contrasts for diagnosis in model.contrast.diagnoses}
    contrasts = [Contrast(*parse_contrast(text, known, _usual_spelling)) for text in asked_for]
    if is_conversion:
        contrasts = [CONVERSION]
    if not contrasts:
        return saved
    return replace(saved, contrasts=[_model_for(contrast, saved, model_dir) for contrast in dict.fromkeys(contrasts)])


def _usual_spelling(label: str) -> str:
    return USUAL_SPELLING.get(label.upper(), label)


def _model_for(contrast: Contrast, saved: SavedModel, model_dir: Path) -> ContrastModel:
    for model in saved.contrasts:
        if model.contrast.members == contrast.members:
            return model
    for model in saved.contrasts:  # the same classes under other labels, as in AD=0.5+1+2:HC=0
        if list(map(canonical, model.contrast.classes)) == list(map(canonical, contrast.classes)):
            return _relabelled(model, replace(model.contrast, members=contrast.members))
    words = [(name, *labels) for name, labels in zip(contrast.classes, contrast.members)]
    get_worse = [any(map(progresses, side)) for side in words]
    if sorted(get_worse) == [False, True] and all(any(map(is_prognosis, side)) for side in words):
        if not get_worse[0]:  # the model's first class is AD
            contrast = replace(contrast, classes=contrast.classes[::-1], members=contrast.members[::-1])
        if fitting := list(filter(_tells_dementia_from_controls, saved.contrasts)):
            return _relabelled(fitting[0], contrast, transferred_from=fitting[0].contrast.name)
        remedy = "To pick out converters it needs AD:HC. Train that contrast."
    else:
        remedy = "Choose among them, or drop --contrast."
    names = listed(model.contrast.name for model in saved.contrasts)
    raise UsageError(f"The model in {model_dir} has the contrasts {names}. {remedy}")


def _tells_dementia_from_controls(model: ContrastModel) -> bool:
    return [stage_of(canonical(name)) for name in model.contrast.classes] == [stage_of("AD"), stage_of(CONTROLS)]


def _relabelled(model: ContrastModel, contrast: Contrast, transferred_from: str = "") -> ContrastModel:
    modalities = tuple(_relabelled(alone, contrast, transferred_from) for alone in model.modalities)
    return replace(model, contrast=contrast, transferred_from=transferred_from, modalities=modalities)


def table_columns(saved: SavedModel) -> ModelColumns:
    """Those of each table of measures that any of the models takes."""
    columns = {}
    for model in saved.every_model:
        for name, made_with in model.made_with.items():
            if family_name_of(name) == TABLE:
                columns[name.partition(":")[2]] = made_with["regions"]
    return columns


def models_for(
    saved: SavedModel, model_dir: Path, people: Sequence[Participant], asked_for: Sequence[str]
) -> tuple[SavedModel, list[str]]:
    """One model for each contrast, and a note on each that stands in for its primary. No diagnosis is looked at."""
    chosen, notes = [], []
    for primary in saved.contrasts:
        model = _named(primary, model_dir, asked_for) if asked_for else _fitting(primary, people)
        chosen.append(replace(model, modalities=()))
        if model is not primary:
            why = "as --features asks"
            if not asked_for:
                why = f"as {_n_having(primary, people)} of {len(people)} people have all that the primary model takes"
            notes.append(f"For {primary.contrast.name}, the saved model of {model.features} alone was applied, {why}.")
    return replace(saved, contrasts=chosen), notes


def _named(primary: ContrastModel, model_dir: Path, asked_for: Sequence[str]) -> ContrastModel:
    models = [primary, *primary.modalities]
    wanted = Features.parse(asked_for[0])
    for model in models:
        own = Features.parse(model.features)
        if len(asked_for) == 1 and own.family == wanted.family and key(wanted.variant) in ("", key(own.variant)):
            return model
    names = listed(model.features for model in models)
    raise UsageError(
        f"With --model, --features chooses one of the models in {model_dir}, which are applied as they were trained: "
        f"{names}. Name one, or drop it."
    )


def _fitting(primary: ContrastModel, people: Sequence[Participant]) -> ContrastModel:
    """The primary if enough people have its blocks; else the fullest model that enough have, or that most have."""

    def merit(model: ContrastModel) -> tuple[int, float]:
        return len(set(map(modality_of, model.needs))), model.cross_validated_auc or 0

    models = [primary, *sorted(primary.modalities, key=merit, reverse=True)]
    counts = [_n_having(model, people) for model in models]
    return next(model for model, count in zip(models, counts) if count >= ENOUGH_PEOPLE * max(counts))


def _n_having(model: ContrastModel, people: Sequence[Participant]) -> int:
    return sum(1 for person in people if person.blocks.keys() >= set(model.needs))
