"""The models of a group run, and the keys under which they are stored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsapp.errors import DataError, listed
from bidsapp.evaluation.calibration import probabilities
from bidsapp.evaluation.models import ContrastModel, FittedModel
from bidsapp.evaluation.study import Contrast
from bidsapp.features.family import family_name_of
from bidsapp.group.migrations import from_format_1, from_format_2
from bidsapp.group.rescans import TrainingPeople
from bidsapp.io.head_sizes import HeadSizeSource
from bidsapp.io.model_store import COPY_AGAIN, model_files, read_model
from bidsapp.registry import CLASSIFIERS, FAMILIES


@dataclass(frozen=True)
class SavedModel:
    """Each contrast's primary model, and what is needed to recognise its training people."""

    contrasts: list[ContrastModel]
    simulated: bool
    training: dict[str, TrainingPeople]  # by the name of the contrast that they trained

    @property
    def every_model(self) -> list[ContrastModel]:
        """The primaries, and each of their modalities alone."""
        return [model for primary in self.contrasts for model in (primary, *primary.modalities)]

    def files(self) -> dict[str, bytes]:
        """The content of a model folder, by file name."""
        return model_files(
            {
                "contrasts": [_stored(model) for model in self.contrasts],
                "simulated": self.simulated,
                "training": self.training,
            }
        )


def load_model(folder: Path) -> SavedModel:
    """From a model folder of any released format, or from the result that holds it."""
    stored = read_model(folder)
    try:
        if stored["format_version"] == 1:
            stored = from_format_1(stored)
        if stored["format_version"] <= 2:
            stored = from_format_2(stored)
        training = {name: TrainingPeople(**people) for name, people in stored["training"].items()}
        saved = SavedModel([_restored(model) for model in stored["contrasts"]], stored["simulated"], training)
        if unknown := _unregistered(saved):
            raise DataError(
                f"The model in {folder} needs {listed(unknown)}, which this elmwave does not have. "
                "Apply it with the version that trained it."
            )
        _try_out(saved)
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"The model in {folder} lacks a part, or has a wrong one ({error!r}). {COPY_AGAIN}") from error
    return saved


def _try_out(saved: SavedModel) -> None:
    """Using every part once finds a malformed one before any cohort is read."""
    scans = [scan for model in saved.contrasts for scan in saved.training[model.contrast.name].scans]
    if not saved.contrasts or not all(isinstance(scan, str) for scan in scans):
        raise ValueError("no contrasts, or no training scans")
    for model in saved.every_model:
        chances = probabilities(model.calibration, model.fitted.scores_of_nobody())
        sizes = {len(model.contrast.classes), len(model.contrast.members), len(model.class_sizes), chances.shape[1]}
        names = [*model.contrast.classes, *model.contrast.diagnoses, *model.identity.values()]
        if len(sizes) > 1 or not all(model.contrast.members) or not all(isinstance(name, str) for name in names):
            raise ValueError("its classes do not fit together")


def _unregistered(saved: SavedModel) -> list[str]:
    families = {family_name_of(name) for model in saved.every_model for name in model.fitted.blocks}
    classifiers = {model.fitted.classifier for model in saved.every_model}
    return sorted(map(str, (families - FAMILIES.keys()) | (classifiers - CLASSIFIERS.keys())))


def _stored(model: ContrastModel) -> dict[str, Any]:
    return {
        "classes": model.contrast.classes,
        "members": model.contrast.members,
        "class_sizes": model.class_sizes,
        **model.identity,
        "cross_validated_auc": model.cross_validated_auc,
        "blocks": model.made_with,
        "head_size": model.head_size,
        "harmonize": model.fitted.harmonize,
        "confounds": model.fitted.confounds,
        "calibration": model.calibration,
        "preparation": model.fitted.preparation,
        "columns": model.fitted.columns,
        "parameters": model.fitted.parameters,
        "fitted": model.fitted.attributes,
        "modalities": [_stored(alone) for alone in model.modalities],
    }


def _restored(stored: dict[str, Any]) -> ContrastModel:
    fitted = FittedModel(
        blocks=list(stored["blocks"].keys()),
        harmonize=stored["harmonize"],
        confounds=dict(stored["confounds"]),
        preparation=list(stored["preparation"]),
        columns=stored["columns"],
        classifier=stored["classifier"],
        parameters=dict(stored["parameters"]),
        attributes=dict(stored["fitted"]),
    )
    return ContrastModel(
        contrast=Contrast(tuple(stored["classes"]), tuple(map(tuple, stored["members"]))),
        class_sizes=[int(size) for size in stored["class_sizes"]],
        features=stored["features"],
        selector=stored["selector"],
        cross_validated_auc=stored["cross_validated_auc"],
        made_with={name: dict(made_with) for name, made_with in stored["blocks"].items()},
        head_size=None if stored["head_size"] is None else HeadSizeSource(stored["head_size"]).value,
        calibration=dict(stored["calibration"]),
        fitted=fitted,
        modalities=tuple(map(_restored, stored["modalities"])),
    )
