"""One kind of head size for a whole cohort, and everyone's grey-matter features rescaled to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.errors import DataError, listed
from bidsapp.evaluation.cohort import FeatureBlock
from bidsapp.evaluation.models import ContrastModel
from bidsapp.features.family import modality_of
from bidsapp.group.people import Inclusion, Participant
from bidsapp.io.head_sizes import REFERENCE_HEAD_ML, HeadSizeSource, shrinks_with_the_brain
from bidsapp.io.tables import key
from bidsapp.phenotypes.covariate_columns import read_covariate
from bidsapp.phenotypes.covariates import DECLARED
from bidsapp.phenotypes.targets import Exclusion
from bidsapp.registry import GREY_MATTER

# A source that nobody lacks is used. Failing that, adjusting this share of people is worth losing the other maps.
LEAST_SHARE = 0.8
_OLD = "the tissue inside fMRIPrep's brain mask, as an earlier elmwave took it, which shrinks with atrophy"
_RUN_AGAIN = "Run the participant level again for everyone"
_REMEDIES = {
    HeadSizeSource.TABLE: "Add a TIV column to the table, measured as the training cohort's was",
    HeadSizeSource.FREESURFER: "Put FreeSurfer's subjects in fMRIPrep's sourcedata/freesurfer and run the "
    "participant level again",
}
BySource = dict[HeadSizeSource, dict[str, float]]  # then by participant label, in mL


@dataclass(frozen=True)
class HeadSizes:
    """The intracranial volumes that a cohort's maps are divided by. Without any, the maps stay as stored."""

    source: HeadSizeSource = HeadSizeSource.NONE
    millilitres: Mapping[str, float] = field(default_factory=dict)  # by participant label
    notes: tuple[str, ...] = ()  # for the top of the report

    def applied_to(self, inclusion: Inclusion) -> Inclusion:
        """Whoever lacks this head size loses their map. The others' count as adjusted, however they were stored."""
        if not self.millilitres:
            return inclusion
        reason = f"The maps are adjusted for head size by {self.source.in_words}, which is missing."
        people, exclusions = [], []
        for person in inclusion.people:
            if _keeps_native_volume(person):
                if person.label in self.millilitres:
                    person = _marked_as_adjusted(person)
                else:
                    exclusions.append(Exclusion(person.label, reason, GREY_MATTER))
            people.append(person)
        return replace(inclusion, people=tuple(people)).excluding(exclusions)

    def rescaled(self, blocks: Mapping[str, FeatureBlock], people: Sequence[Participant]) -> dict[str, FeatureBlock]:
        """`blocks`, whose rows are `people`, as if each map had been divided by this head size.

        That is exact, because volumes, voxels and moment magnitudes are all proportional to the map.
        """
        from_native = np.ones(len(people), np.float32)
        from_stored = np.ones(len(people), np.float32)
        for row, person in enumerate(people):
            if person.label in self.millilitres and _keeps_native_volume(person):
                divided_by = person.scans[GREY_MATTER].record.measures.get("head_size", REFERENCE_HEAD_ML)
                from_native[row] = REFERENCE_HEAD_ML / self.millilitres[person.label]
                from_stored[row] = divided_by / self.millilitres[person.label]
        rescaled = dict(blocks)
        for name, block in blocks.items():
            if block.modality == GREY_MATTER:
                factors = from_native if block.family.is_native else from_stored
                rescaled[name] = replace(block, values=(block.values.T * factors).T)
        return rescaled


def choose_head_sizes(inclusion: Inclusion, label_column: str | None) -> HeadSizes:
    """The best source that everyone with a modulated map has or, failing that, one that most have."""
    people = list(filter(_keeps_native_volume, inclusion.people))
    if not people:
        return HeadSizes()
    notes = [f"Head size was {_OLD}. {_RUN_AGAIN}."] if _has_old_head_size(people) else []
    known = _measured(people) | {HeadSizeSource.TABLE: _in_table(people, inclusion, label_column)}
    source = max(HeadSizeSource, key=lambda source: len(known[source]))  # the first of those that tie
    if len(known[source]) < LEAST_SHARE * len(people):
        notes.append(
            f"The grey-matter maps are not adjusted for head size, as {len(known[source])} of {len(people)} people "
            "have an intracranial volume. Give everyone's in a TIV column of the table."
        )
        return HeadSizes(notes=tuple(notes))
    if source == HeadSizeSource.TABLE:
        notes.clear()  # it replaces whatever the maps were divided by
    preferred = list(HeadSizeSource)[: list(HeadSizeSource).index(source)]
    for better in filter(known.get, preferred):
        lacking = listed(f"sub-{person.label}" for person in people if person.label not in known[better])
        notes.append(
            f"Head size is from {source.in_words} for everyone, as {better.in_words} is missing for {lacking}."
        )
    return HeadSizes(source, known[source], tuple(notes))


def head_sizes_for(
    models: Sequence[ContrastModel], model_dir: Path, inclusion: Inclusion, label_column: str | None
) -> HeadSizes:
    """A new cohort's head sizes, of the kind that the saved models were trained with."""
    made_with = {name: model.made_with[name] for model in models for name in model.needs}
    moments = [made for name, made in made_with.items() if modality_of(name) == GREY_MATTER]
    if not moments and not any("head_size" in model.fitted.confounds for model in models):
        return choose_head_sizes(inclusion, label_column)
    people = list(filter(_keeps_native_volume, inclusion.people))
    known = _measured(people)
    recorded = models[0].head_size
    _refuse_other_generation(recorded, moments, people, model_dir)
    if recorded is None:  # the model took the features, and their head size, as they were stored
        return HeadSizes(HeadSizeSource.SEGMENTATION if known[HeadSizeSource.SEGMENTATION] else HeadSizeSource.NONE)
    source = HeadSizeSource(recorded)
    if source == HeadSizeSource.NONE or (source == HeadSizeSource.TABLE and not moments):
        return HeadSizes()
    if moments and not people:  # the check of the features' settings says more about that
        return HeadSizes()
    millilitres = _in_table(people, inclusion, label_column) if source == HeadSizeSource.TABLE else known[source]
    if not millilitres:
        remedy = _REMEDIES.get(source, "Run the participant level on maps that were made as the training cohort's")
        raise DataError(
            f"The model in {model_dir} takes head size from {source.in_words}, which nobody in this cohort has, "
            f"and other estimates are on other scales. {remedy}."
        )
    return HeadSizes(source, millilitres)


def _refuse_other_generation(
    recorded: str | None, moments: list[dict[str, Any]], people: Sequence[Participant], model_dir: Path
) -> None:
    cohort_is_old = _has_old_head_size(people)
    cohort_is_new = not cohort_is_old and any(_settings(person)["Segmentation"] == "fMRIPrep" for person in people)
    if moments:
        trained_on = moments[0]["settings"]
        model_is_old = shrinks_with_the_brain(trained_on)
        model_is_new = not model_is_old and trained_on["Segmentation"] == "fMRIPrep"
    else:  # head size is only a confound
        model_is_old = recorded is None
        model_is_new = recorded in (HeadSizeSource.FREESURFER, HeadSizeSource.AFFINE)
    if model_is_old and cohort_is_new:
        raise DataError(
            f"For the model in {model_dir}, head size is {_OLD}. This cohort has the new head size. "
            "Run the participant level again on the training cohort, and train the model again."
        )
    if model_is_new and cohort_is_old:
        raise DataError(
            f"In this cohort, head size is {_OLD}. The model in {model_dir} has the new head size. {_RUN_AGAIN}."
        )


def _settings(person: Participant) -> dict[str, Any]:
    """Those of the person's map, which all families share; empty without a map."""
    if GREY_MATTER not in person.scans:
        return {}
    return person.scans[GREY_MATTER].first_feature["settings"]


def _keeps_native_volume(person: Participant) -> bool:
    """Unmodulated maps, and those modulated by the non-linear part alone, have no head size to divide out."""
    made_with = _settings(person)
    return bool(made_with.get("Modulated")) and made_with["HeadSizeAdjustment"] != "affine"


def _has_old_head_size(people: Sequence[Participant]) -> bool:
    """Refuses a cohort in which only some of fMRIPrep's maps have it."""
    from_fmriprep = [person for person in people if _settings(person)["Segmentation"] == "fMRIPrep"]
    old = [f"sub-{person.label}" for person in from_fmriprep if shrinks_with_the_brain(_settings(person))]
    if 0 < len(old) < len(from_fmriprep):
        raise DataError(f"For {listed(old)}, head size is {_OLD}. The others have the new head size. {_RUN_AGAIN}.")
    return bool(old)


def _measured(people: Sequence[Participant]) -> BySource:
    known: BySource = {source: {} for source in HeadSizeSource}
    for person in people:
        for source, millilitres in person.head_sizes.items():
            known[source][person.label] = millilitres
    return known


def _in_table(people: Sequence[Participant], inclusion: Inclusion, label_column: str | None) -> dict[str, float]:
    covariate = DECLARED["head_size"]
    if key(label_column or "") in map(key, covariate.columns):  # it would put the label into the features
        return {}
    reading = read_covariate(inclusion.phenotypes, covariate, [person.visit for person in people])
    return reading.values.set_axis([person.label for person in people]).dropna().to_dict()


def _marked_as_adjusted(person: Participant) -> Participant:
    scan = person.scans[GREY_MATTER]
    features = {}
    for name, feature in scan.record.features.items():
        features[name] = feature | {"settings": feature["settings"] | {"HeadSizeAdjustment": "proportional"}}
    adjusted = replace(scan, record=replace(scan.record, features=features))
    return replace(person, scans={**person.scans, GREY_MATTER: adjusted})
