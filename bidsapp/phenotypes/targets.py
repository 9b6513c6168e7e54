"""What people are classified by: from a person's timeline, one visit and its label."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from bidsapp.errors import DataError, listed
from bidsapp.phenotypes.diagnoses import Diagnoses
from bidsapp.phenotypes.identifiers import BY_DATE
from bidsapp.phenotypes.labels import KNOWN, is_prognosis, stage_of
from bidsapp.phenotypes.visits import Timeline
from bidsapp.registry import Modality

EVERYTHING = "everything"
GRACE_DAYS = 30  # by which the clinic may follow a scan and still count as the same occasion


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
    prognoses: frozenset[str] = frozenset()  # labels that --contrast names as one, such as the 1 of pMCI=1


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

    `at_each_visit` are the columns of plain diagnoses, which show when someone labelled pMCI converted.
    """

    def __init__(
        self,
        person: str,
        timeline: Timeline,
        options: VisitOptions,
        scanned: Collection[str],
        diagnoses: Diagnoses,
        at_each_visit: Sequence[Diagnoses] = (),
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

    def _visit_to_predict_from(self, session: str) -> str:
        """As `_clinical_visit`, but one well after the scan is the last resort: it may show the outcome already."""
        nearest = self._clinical_visit(session, self._diagnoses)
        if not self.timeline.days_from(session, nearest) > GRACE_DAYS:
            return nearest
        in_time = [own for own in self.timeline.nearby(session) if self.timeline.days_from(session, own) <= GRACE_DAYS]
        return next((visit for visit in [*in_time, session] if self._label_of(visit, session)), nearest)

    def _label_of(self, visit: str, session: str) -> str:
        return self._diagnoses.of(self.person, visit, lambda: self._is_baseline(session))

    def _diagnosed(self) -> list[str]:
        return [visit for visit in self.timeline.described if self._diagnoses.stated_at(self.person, visit)]

    def _origin(self, session: str) -> str:
        """A person's only scan, if it has neither a session nor a date, is taken to be that of their first visit."""
        if session or self.timeline.is_dated(session):
            return session
        visits = self._diagnosed() or self.timeline.described
        return self.timeline.earliest(visits, "Add") if visits else session

    def label_at(self, session: str) -> str:
        if session not in self._known:
            self._known[session] = self._label_of(self._clinical_visit(session, self._diagnoses), session)
        return self._known[session]

    def looks_ahead(self, session: str) -> bool:
        label = self.label_at(session)
        return is_prognosis(label) or label in self._options.prognoses

    def _can_stand(self, session: str) -> bool:
        """A label such as pMCI often stands for the whole person, whose later scans show the dementia itself."""
        if not self.looks_ahead(session):
            return bool(self.label_at(session))
        if any(self.timeline.days_from(visit, session) >= 0 for visit in self._with_dementia()):
            return False
        for plain in self._at_each_visit:
            visit = self._clinical_visit(session, plain)
            diagnosis = plain.stated_at(self.person, visit) if visit else ""
            is_in_time = not self.timeline.days_from(session, visit) > GRACE_DAYS
            if diagnosis in KNOWN and not is_prognosis(diagnosis) and (is_in_time or not _is_dementia(diagnosis)):
                return not _is_dementia(diagnosis)
        stated = {self._diagnoses.stated_at(self.person, visit) for visit in self.timeline.described}
        is_given_by_visit = len(stated - {""}) > 1
        return is_given_by_visit or self._is_baseline(session)

    def _with_dementia(self) -> list[str]:
        pairs = product(self.timeline.described, self._at_each_visit)
        return [visit for visit, plain in pairs if _is_dementia(plain.stated_at(self.person, visit))]

    def _why_no_visit(self) -> str:
        if labels := [self.label_at(session) for session in self._scanned if self.looks_ahead(session)]:
            label = self._diagnoses.spelling(labels[0])
            return f"Is {label}, but has no usable scan from the first visit, and a later one may follow a conversion."
        return super()._why_no_visit()

    def _labelled(self, session: str) -> LabelledVisit | Exclusion:
        looks_ahead = self.looks_ahead(session)
        origin = self._origin(session) if looks_ahead else session
        clinical = self._visit_to_predict_from(origin) if looks_ahead else self._clinical_visit(origin, self._diagnoses)
        nearby = []
        with suppress(DataError):  # an unclear date costs only the covariates of other visits
            nearby = self.timeline.nearby(origin)
        if looks_ahead:
            nearby = [visit for visit in nearby if visit == clinical or self._is_known_by(origin, visit)]
        nearby.sort(key=lambda visit: visit != clinical)
        if origin != session:
            nearby.insert(0, origin)
        details = {
            "clinical_visit": clinical.removeprefix(BY_DATE) or None,
            "days_to_clinical_visit": self.timeline.days_from(origin, clinical) if clinical else None,
        }
        return LabelledVisit(session, self.label_at(session), tuple(nearby), tuple(details.items()))

    def _is_known_by(self, session: str, visit: str) -> bool:
        """Whether what the clinic found at `visit` may be used to predict from the scan of `session`."""
        return self.timeline.days_from(session, visit) <= GRACE_DAYS or not self.timeline.may_follow(visit, session)


def _is_dementia(diagnosis: str) -> bool:
    return diagnosis in KNOWN and stage_of(diagnosis) == stage_of("AD")
