"""The same person, scanned or exported again: within a cohort, and against a saved model."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bidsapp.arrays import Array
from bidsapp.evaluation import sketches
from bidsapp.evaluation.cohort import Cohort, FeatureBlock
from bidsapp.evaluation.similarity import same_people
from bidsapp.evaluation.study import Analysis, Study
from bidsapp.features.family import block_name, load_family, modality_of
from bidsapp.features.measures import source_of
from bidsapp.group.people import Participant
from bidsapp.phenotypes.targets import Exclusion
from bidsapp.registry import Modality


def identifying_blocks(blocks: Iterable[str], available: Collection[str]) -> list[str]:
    """For each modality among `blocks`, the one of the `available` blocks in which people differ most."""
    chosen: dict[Modality, str] = {}
    for name in map(source_of, blocks):
        modality = modality_of(name)
        identifying = load_family(modality.identifying_family)
        variants = [name.partition(":")[2], *reversed(identifying.variants)]  # its own atlas, or else the default
        candidates = [block_name(identifying.name, variant) for variant in variants]
        chosen.setdefault(modality, next((block for block in candidates if block in available), name))
    return list(chosen.values())


def _features(block: FeatureBlock, rows: Array) -> Array:
    return block.values[rows].reshape(len(rows), block.width)


def find_rescans(
    people: Sequence[Participant], blocks: Iterable[FeatureBlock], covariates: pd.DataFrame
) -> list[Exclusion]:
    """Whoever is taken to be a person who came before them. `blocks` and `covariates` have the rows of `people`."""
    rescans: dict[str, Exclusion] = {}
    for block in blocks:
        rows = np.flatnonzero(block.present)
        for one, other, correlation in same_people(_features(block, rows), covariates.iloc[rows]):
            first, second = people[rows[one]], people[rows[other]]
            reason = (
                f"The {block.modality} features are so like those of sub-{first.label} "
                f"(r = {correlation:.2f}) that this is taken to be the same person."
            )
            if first.diagnosis != second.diagnosis:
                reason += " The two have different diagnoses; check which is right."
            rescans.setdefault(second.label, Exclusion(second.label, reason))
    return list(rescans.values())


@dataclass(frozen=True)
class TrainingPeople:
    """The part of a saved model that shows later whether a cohort is new."""

    salt: str
    scans: list[str]  # salted hashes of their scans' fingerprints
    sketches: dict[str, dict[str, Any]]  # by block, what `sketches.remember` keeps


def _salted(salt: str, fingerprints: Iterable[str]) -> set[str]:
    return {hashlib.sha256(f"{salt}{fingerprint}".encode()).hexdigest()[:24] for fingerprint in fingerprints}


def remember_people(people: Sequence[Participant], study: Study, analysis: Analysis) -> TrainingPeople:
    """Whoever trained one of the contrast's saved models."""
    saved = [pipeline for pipeline in analysis.pipelines if pipeline.is_saved]
    trained = np.any([study.people_of(analysis, pipeline) for pipeline in saved], axis=0)
    labels = set(study.cohort.people[trained])
    fingerprints = {fingerprint for person in people if person.label in labels for fingerprint in person.fingerprints}
    salt = hashlib.sha256(" ".join(sorted(fingerprints)).encode()).hexdigest()[:32]  # one cohort gives one file
    remembered = {}
    for name in identifying_blocks((block for pipeline in saved for block in pipeline.blocks), study.cohort.blocks):
        block = study.cohort.blocks[name]
        remembered[name] = sketches.remember(_features(block, np.flatnonzero(block.present & trained)), salt)
    return TrainingPeople(salt, sorted(_salted(salt, fingerprints)), remembered)


@dataclass(frozen=True)
class Overlap:
    """Who of a cohort trained a saved model, and how closely that could be checked."""

    seen: Array
    copies_checked: bool  # the same scans, rounded or exported again
    rescans_checked: bool  # other scans of the same people

    @property
    def external(self) -> bool | None:
        """None if it is unknown."""
        if self.seen.any():
            return False
        return True if self.rescans_checked else None

    @property
    def claim(self) -> str:
        """No more than was checked."""
        if self.seen.any():
            return (
                f"This is not external validation: the model was trained on {self.seen.sum()} of these "
                f"{len(self.seen)} people, to judge by their scans. They get predictions, but count in no score."
            )
        if self.rescans_checked:
            return (
                "External validation, as far as the features show: nobody here has a training person's scan, or "
                "resembles one as a second scan would. That can miss someone, so check the studies' own records."
            )
        if self.copies_checked:
            return (
                "It is unknown whether this cohort is new: no scan matches a training scan, even when rounded, but "
                "with so few regions a second scan, or one processed anew, would go unnoticed."
            )
        return (
            "It is unknown whether this cohort is new: no scan is identical to a training scan, but this model "
            "cannot recognise one that was exported again, or a second scan. Train it again to have that checked."
        )


def find_overlap(training: TrainingPeople, people: Sequence[Participant], cohort: Cohort) -> Overlap:
    """`cohort` has the rows of `people`."""
    scans = set(training.scans)
    seen = np.array([bool(_salted(training.salt, person.fingerprints) & scans) for person in people])
    copies_checked = np.zeros(len(people), bool)
    rescans_checked = np.zeros(len(people), bool)
    for name, memory in training.sketches.items():
        if name in cohort.blocks:
            rows = np.flatnonzero(cohort.blocks[name].present)
            seen[rows] |= sketches.recognise(memory, _features(cohort.blocks[name], rows), training.salt)
            copies_checked[rows] |= bool(memory["digests"])
            rescans_checked[rows] |= memory["n_bits"] >= sketches.BITS_FOR_RESCANS
    return Overlap(seen, bool(copies_checked.all()), bool(rescans_checked.all()))
