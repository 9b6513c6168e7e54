"""What people are classified by: from a person's timeline, one visit and its label."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from bidsapp.errors import DataError, listed
from bidsapp.phenotypes.diagnoses import Diagnoses
from bidsapp.phenotypes.identifiers import BY_DATE
from bidsapp.phenotypes.labels import KNOWN, is_prognosis, stage_of
from bidsapp.phenotypes.visits import Timeline
from bidsapp.registry import Modality

EVERYTHING = "everything"


class Exclusion(NamedTuple):
    """Why someone is left out: of everything, of one modality, or of whatever else `scope` names."""

    person: str  # their label, without sub-
    reason: str
    scope: Modality | str = EVERYTHING


class LabelledVisit(NamedTuple):
    """The session that stands for a person, and their class there. Either can be empty."""

    session: str
    label: str
    nearby: tuple[str, ...] = ()  # the tables' other visits that may give covariates, the nearest first
    details: tuple[tuple[str, object], ...] = ()  # for cohort.tsv, each under its column


@dataclass(frozen=True)
class VisitOptions:
    """Which visits may be chosen."""

    sessions: tuple[str, ...] = ()  # as --session-label names them; none for any
    needs_label: bool = True  # a saved model can do without


class Target(ABC):
    """One person's labels over time. A subclass says what a label is. `scanned` are their sessions with results."""

    def __init__(self, person: str, timeline: Timeline, options: VisitOptions, scanned: Collection[str]) -> None:
        self.person = person
        self.timeline = timeline
        self._options = options
        self._scanned = scanned

    @abstractmethod
    def label_at(self, session: str) -> str:
        """Empty if there is none."""

    @abstractmethod
    def looks_ahead(self, session: str) -> bool:
        """Whether the class of someone scanned at that visit says what became of them afterwards."""

    @abstractmethod
    def _labelled(self, session: str) -> LabelledVisit | Exclusion:
        """The person's class, now that the visit is chosen."""

    def _can_stand(self, session: str) -> bool:
        return bool(self.label_at(session))

    def _why_no_visit(self) -> str:
        where = f" in session {listed(self._options.sessions)}" if self._options.sessions else ""
        return f"No visit{where} has both usable scans and a diagnosis in the tables."

    def eligible(self, sessions: Collection[str]) -> set[str]:
        """Those of `sessions` that were asked for and have a label; failing that, without one if that is allowed."""
        asked_for = set(sessions) & set(self._options.sessions or sessions)
        labelled = set(filter(self._can_stand, asked_for))
        if labelled or self._options.needs_label:
            return labelled
        return {session for session in asked_for if not self.label_at(session)}

    def choose(self, usable: Collection[str], failed: dict[str, str]) -> LabelledVisit | Exclusion:
        """The earliest of the eligible sessions that have `usable` scans. `failed` says why others have none."""
        if not usable:
            return Exclusion(self.person, self._why_no_visit())
        session = self.timeline.earliest(usable)
        if session:  # a damaged or unreachable file must not move someone to a later visit, and its label
            rivals = self.eligible({*failed, session}) & failed.keys()
            first = self.timeline.earliest({*rivals, session})
            if first != session:
                return Exclusion(self.person, f"The earlier visit {first} could not be processed: {failed[first]}")
        return self._labelled(session)

    def too_late(self, visits: Collection[str], session: str) -> str:
        """Why something that was made from `visits` may show the outcome that is to be predicted from `session`."""
        if not self.looks_ahead(session):
            return ""
        if later := [visit for visit in visits if self.timeline.may_follow(visit, session)]:
            return f"{listed(later)} may be after visit {session}, from which the outcome is predicted"
        has_sessions = any(self._scanned) or self.timeline.has_session_folders
        if not visits and has_sessions:
            return "it names no visit, so it may be from after the one from which the outcome is predicted"
        return ""


class DiagnosisTarget(Target):
    """The label is the diagnosis at the visit itself, or at the nearest visit to the clinic.

    `at_each_visit` are the plain diagnoses, if the label comes from another column.
    """

    def __init__(
        self,
        person: str,
        timeline: Timeline,
        options: VisitOptions,
        scanned: Collection[str],
        diagnoses: Diagnoses,
        at_each_visit: Diagnoses | None = None,
    ) -> None:
        super().__init__(person, timeline, options, scanned)
        self._diagnoses = diagnoses
        self._at_each_visit = at_each_visit
        self._known: dict[str, str] = {}

    def _is_baseline(self, session: str) -> bool:
        return self.timeline.is_baseline(session, self._scanned)

    def _clinical_visit(self, session: str, diagnoses: Diagnoses) -> str:
        """The visit whose diagnosis holds for the scans of `session`: itself, unless only one nearby has one."""
        can_be_placed = session or self.timeline.is_dated(session)
        if not can_be_placed or (session and diagnoses.stated_at(self.person, session)):
            return session
        nearby = self.timeline.nearby(session)
        return next((visit for visit in nearby if diagnoses.stated_at(self.person, visit)), session)

    def label_at(self, session: str) -> str:
        if session not in self._known:
            visit = self._clinical_visit(session, self._diagnoses)
            self._known[session] = self._diagnoses.of(self.person, visit, lambda: self._is_baseline(session))
        return self._known[session]

    def looks_ahead(self, session: str) -> bool:
        return is_prognosis(self.label_at(session))

    def _can_stand(self, session: str) -> bool:
        """A label such as pMCI often stands for the whole person, whose later scans show the dementia itself."""
        if not self.looks_ahead(session):
            return bool(self.label_at(session))
        if self._at_each_visit:
            visit = self._clinical_visit(session, self._at_each_visit)
            diagnosis = self._at_each_visit.stated_at(self.person, visit) if visit else ""
            if diagnosis in KNOWN and not is_prognosis(diagnosis):
                return stage_of(diagnosis) != stage_of("AD")
        stated = {self._diagnoses.stated_at(self.person, visit) for visit in self.timeline.described}
        is_given_by_visit = len(stated - {""}) > 1
        return is_given_by_visit or self._is_baseline(session)

    def _why_no_visit(self) -> str:
        if labels := [label for label in map(self.label_at, self._scanned) if is_prognosis(label)]:
            label = self._diagnoses.spelling(labels[0])
            return f"Is {label}, but has no usable scan from the first visit, and a later one may follow a conversion."
        return super()._why_no_visit()

    def _labelled(self, session: str) -> LabelledVisit | Exclusion:
        clinical = self._clinical_visit(session, self._diagnoses)
        nearby = []
        with suppress(DataError):  # an unclear date costs only the covariates of other visits
            nearby = self.timeline.nearby(session)
        if self.looks_ahead(session):
            nearby = [visit for visit in nearby if visit == clinical or not self.timeline.may_follow(visit, session)]
        nearby.sort(key=lambda visit: visit != clinical)
        details = {
            "clinical_visit": clinical.removeprefix(BY_DATE) or None,
            "days_to_clinical_visit": self.timeline.days_from(session, clinical) if clinical else None,
        }
        return LabelledVisit(session, self.label_at(session), tuple(nearby), tuple(details.items()))
