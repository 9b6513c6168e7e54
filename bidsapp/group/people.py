"""Who is in a group run, with which scans, and why the others are not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bidsapp.arrays import Array
from bidsapp.io.head_sizes import Estimates, stored_estimates
from bidsapp.io.records import Record
from bidsapp.phenotypes.conversion import Conversion
from bidsapp.phenotypes.diagnoses import Diagnoses
from bidsapp.phenotypes.tables import Phenotypes, Visit
from bidsapp.phenotypes.targets import EVERYTHING, Exclusion
from bidsapp.registry import FREESURFER, GREY_MATTER, Modality

if TYPE_CHECKING:
    from bidsapp.group.stored import StoredResults


@dataclass(frozen=True)
class StoredScan:
    """What the participant level stored for one modality at one session, or one row of a table of measures."""

    folder: Path
    session: str
    record: Record
    row: Array | None = field(default=None, compare=False)  # a table's values, which are in no file of their own

    @property
    def sessions(self) -> list[str]:
        """Its own, and any others that went into it."""
        return [self.session, *self.record.visits]

    @property
    def first_feature(self) -> dict[str, Any]:
        """The record's entry for one table. Settings that concern the scan are the same in all."""
        return next(iter(self.record.features.values()))


@dataclass(frozen=True)
class Participant:
    """One person at one visit."""

    label: str
    session: str = ""
    diagnosis: str = ""
    scans: Mapping[Modality, StoredScan] = field(default_factory=dict)
    fingerprints: tuple[str, ...] = ()  # of the scans of all their visits
    nearby: tuple[str, ...] = ()  # the tables' visits that may stand in for theirs
    details: tuple[tuple[str, object], ...] = ()  # how they came by their label, for cohort.tsv

    @property
    def visit(self) -> Visit:
        """Where the tables have their covariates."""
        return Visit(self.label, self.session, self.nearby)

    @cached_property
    def blocks(self) -> dict[str, StoredScan]:
        """By the name of each block of features that they have, the scan that holds it."""
        return {name: scan for scan in self.scans.values() for name in scan.record.features}

    @property
    def head_sizes(self) -> Estimates:
        """Every kind of intracranial volume that the participant level measured, in mL."""
        estimates: Estimates = {}
        for modality in (FREESURFER, GREY_MATTER):
            if modality in self.scans:
                estimates |= stored_estimates(self.scans[modality].record.measures)
        return estimates


@dataclass(frozen=True)
class Inclusion:
    """A step never changes this. It returns exclusions, and `excluding` gives the next state."""

    people: tuple[Participant, ...]  # those who are in, by label
    phenotypes: Phenotypes
    diagnoses: Diagnoses
    n_listed: int  # in or out
    exclusions: tuple[Exclusion, ...] = ()
    results: Mapping[str, "StoredResults"] = field(default_factory=dict)  # by label: every scan of everyone listed
    conversion: Conversion | None = None  # if that gave the labels
    measures: pd.DataFrame = field(default_factory=pd.DataFrame)  # what became of each column of --measures

    def excluding(self, exclusions: Iterable[Exclusion]) -> "Inclusion":
        """Without these people, or these scans of theirs. Any other scope is only recorded."""
        recorded = replace(self, exclusions=(*self.exclusions, *exclusions))
        remaining = []
        for person in self.people:
            scopes = recorded.reasons_of(person.label)
            scans = {modality: scan for modality, scan in person.scans.items() if modality not in scopes}
            if scans and EVERYTHING not in scopes:
                remaining.append(person if len(scans) == len(person.scans) else replace(person, scans=scans))
        return replace(recorded, people=tuple(remaining))

    def reasons_of(self, label: str) -> dict[Modality | str, str]:
        """By scope, the last reason given for this person."""
        return self._reasons.get(label, {})

    @cached_property
    def _reasons(self) -> dict[str, dict[Modality | str, str]]:
        reasons: dict[str, dict[Modality | str, str]] = {}
        for exclusion in self.exclusions:
            reasons.setdefault(exclusion.person, {})[exclusion.scope] = exclusion.reason
        return reasons

    def table(self) -> pd.DataFrame:
        """exclusions.tsv: one row for whoever is out, and one for each thing that the others are left out of."""
        included = {person.label: person for person in self.people}
        modalities = sorted({modality for person in self.people for modality in person.scans})
        rows = []
        for label in sorted({*included, *self._reasons}):
            reasons = self.reasons_of(label)
            if label in included:
                absent = [modality for modality in modalities if modality not in included[label].scans]
                reasons = {modality: _absence(modality) for modality in absent} | reasons
            else:
                of_all_scans = " ".join(dict.fromkeys(reasons.values()))
                reasons = {EVERYTHING: reasons.get(EVERYTHING, of_all_scans)}
            rows += [(f"sub-{label}", reason, str(scope)) for scope, reason in reasons.items()]
        return pd.DataFrame(rows, columns=["participant_id", "reason", "scope"])

    @property
    def is_simulated(self) -> bool:
        """Whether any scan that is used was simulated."""
        return any(scan.record.simulated for person in self.people for scan in person.scans.values())


def _absence(modality: Modality) -> str:
    return "No FreeSurfer subject." if modality == FREESURFER else f"No {modality} scan."
