"""One person's row: their earliest usable visit, with its label and the scans that belong with it."""

import math

from bidsapp.errors import listed
from bidsapp.group.people import Participant, StoredScan
from bidsapp.group.stored import StoredResults
from bidsapp.phenotypes.targets import Exclusion, LabelledVisit, Target
from bidsapp.registry import FREESURFER, GREY_MATTER, MODALITIES, Modality

_SESSIONWISE = (
    "Run fMRIPrep with --subject-anatomical-reference sessionwise (25.2 or later), or once for each visit. "
    "With CAT12 or T1Prep, use the cross-sectional maps."
)
_ANATOMY_IN_WORDS = {GREY_MATTER: "The grey-matter map", FREESURFER: "FreeSurfer's subject"}


def choose_visit(results: StoredResults, target: Target) -> tuple[Participant, list[Exclusion]]:
    """The person with the scans of their visit, or with none; and the reason for each thing that they lack."""
    nobody = Participant(target.person)
    if not results.sessions:
        reason = " ".join(results.unusable.values()) or "The participant level has no result for this person."
        return nobody, [Exclusion(target.person, f"{reason} Check the label, or run the participant level.")]
    lacks = dict(results.unusable)
    if not results.usable:
        return nobody, [Exclusion(target.person, reason, modality) for modality, reason in lacks.items()]
    visit = _labelled_visit(results, target)
    if isinstance(visit, Exclusion):
        return nobody, [visit]

    scans: dict[Modality, StoredScan] = {}
    for modality in dict.fromkeys([*MODALITIES, *(modality for modality, _ in results.usable)]):
        candidates = [scan for own, scan in results.usable if own == modality]
        for scan in sorted(candidates, key=lambda scan: _distance(scan, visit.session, target)):
            if objection := _objection(modality, scan, visit.session, target):
                lacks.setdefault(modality, objection)
            else:
                scans.setdefault(modality, scan)
    person = Participant(
        target.person, visit.session, visit.label, scans, results.fingerprints, visit.nearby, visit.details
    )
    return person, [Exclusion(target.person, why, modality) for modality, why in lacks.items() if modality not in scans]


def _labelled_visit(results: StoredResults, target: Target) -> LabelledVisit | Exclusion:
    """The candidates are the fMRI visits, and the visits of any anatomy that belongs with none of those.

    A table often lists visits at which no image was taken, so its rows choose only for someone without images.
    """
    scans = [(modality, scan) for modality, scan in results.usable if modality.datatype] or results.usable
    functional = target.eligible({scan.session for modality, scan in scans if not modality.is_anatomy})
    standing: set[str] = set()  # the visits that some anatomy can stand for
    objections: dict[str, str] = {}  # to the others
    for modality, scan in scans:
        joins_a_run = any(not _anatomy_objection(modality, scan, session, target) for session in functional)
        if modality.is_anatomy and not joins_a_run:
            for session in scan.record.visits or [""]:
                if objection := _anatomy_objection(modality, scan, session, target):
                    objections.setdefault(session, objection)
                else:
                    standing.add(session)
    if any(standing):  # undated anatomy joins whichever visit the others have
        standing.discard("")
    usable = functional | target.eligible(standing)
    if not usable and (objected := target.eligible(objections)):
        return Exclusion(target.person, objections[min(objected)])
    return target.choose(target.eligible(usable), results.failed)


def _distance(scan: StoredScan, session: str, target: Target) -> float:
    """Days from the visit, by which the session itself comes first and an undated one last."""
    days = target.timeline.days_between(scan.session, session)
    if math.isnan(days):
        return math.inf
    return days if scan.session == session else days + 1


def _objection(modality: Modality, scan: StoredScan, session: str, target: Target) -> str:
    """Why the scan cannot stand for `session`; empty if it can."""
    if modality.is_anatomy:
        return _anatomy_objection(modality, scan, session, target)
    is_alike = target.eligible({scan.session}) and target.label_at(scan.session) == target.label_at(session)
    is_in_time = scan.session == session or not target.too_late([scan.session], session)
    if is_alike and is_in_time and _distance(scan, session, target) <= modality.window_days:
        return ""
    return f"No usable {modality} run belongs with visit {session}."


def _anatomy_objection(modality: Modality, scan: StoredScan, session: str, target: Target) -> str:
    """Anatomy may be undated, but every visit that went into it must be close and have the same label."""
    visits = scan.record.visits
    made_from = "merged across visits" if len(visits) > 1 else "from visit"
    subject = _ANATOMY_IN_WORDS.get(modality, f"The row of {modality}")
    origin = f"{subject} is {made_from} {listed(visits)}" if visits else f"{subject} is not used"
    remedy = f" {_SESSIONWISE}" if modality.datatype else " Give each visit's row, with a session_id column."
    if lateness := target.too_late(visits, session):
        return f"{origin}: {lateness}.{remedy}"
    labels = {target.label_at(visit) for visit in [*visits, session]} - {""}
    if len(labels) > 1:
        return f"{origin}, and the diagnoses differ ({listed(sorted(labels))}).{remedy}"
    gaps = [target.timeline.days_between(visit, session) for visit in visits]
    if too_long := [days for days in gaps if days > modality.window_days]:
        gap = f"{max(too_long):.0f} days from the labelled visit {session} (the limit is {modality.window_days})"
        return f"{origin}, {gap}.{remedy}"
    return ""
