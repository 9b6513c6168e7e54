"""The participant level: from each person's derivatives to their features and report."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from bidsapp.errors import ElmwaveError, listed
from bidsapp.features.family import families_of
from bidsapp.io import records, storage
from bidsapp.io.records import ABSENT
from bidsapp.participant.freshness import is_pending
from bidsapp.participant.jobs import Person, Workspace
from bidsapp.participant.person import process_person
from bidsapp.participant.plan import Plan, keep_atlases, make_plan, with_filtered_sessions
from bidsapp.phenotypes.excluded import keep_entries
from bidsapp.registry import MODALITIES
from bidsapp.settings import ParticipantSettings
from bidsapp.workers import run_all

log = logging.getLogger("elmwave")
_ERRORS_REPEATED = 10


def run(settings: ParticipantSettings) -> None:
    """Bring the results of everyone asked for up to date. Failures are raised once all others are finished."""
    output_dir = settings.output_dir
    inputs = [settings.bids_dir, settings.fmriprep_dir, settings.freesurfer_dir]
    records.check_output_dir(output_dir, [folder for folder in inputs if folder])
    settings = with_filtered_sessions(settings)
    plan = make_plan(settings)
    workspace = Workspace.of(settings)
    if settings.list_pending:
        _print_pending(plan, workspace)
        return

    n_people = len(plan.people)
    log.info("Reading %d %s from %s", n_people, "person" if n_people == 1 else "people", plan.root)
    families = [family for modality in MODALITIES for family in families_of(modality)]
    records.start_dataset(
        output_dir, plan.root, plan.upstream, [family.suffix.rpartition("_")[2] for family in families]
    )
    _mark_unfinished(plan.people, workspace)
    for person in plan.people:
        keep_entries(person.label, person.excluded, output_dir)
    _set_aside_the_absent(plan.absent, output_dir)
    keep_atlases(plan, settings.atlas, output_dir)
    errors = _process_everyone(plan.people, workspace, settings.nprocs)
    if errors:
        raise _as_one_error(errors, n_people)


def _print_pending(plan: Plan, workspace: Workspace) -> None:
    pending = [person.label for person in plan.people if is_pending(person, workspace)]
    newly_absent = [label for label in plan.absent if not records.is_marked(workspace.output_dir, label, ABSENT)]
    for label in sorted(pending + newly_absent):
        print(label)


def _mark_unfinished(people: list[Person], workspace: Workspace) -> None:
    """All at the start: if the run is killed, the group level must not take those who were done for the cohort."""
    for person in people:
        with suppress(ElmwaveError):  # it is reported when the person's turn comes
            if is_pending(person, workspace, checks_outputs=False):
                storage.set_unfinished(workspace.output_dir, person.label, workspace.choice.sessions, present=True)


def _set_aside_the_absent(absent: list[str], output_dir: Path) -> None:
    """Their tables stay, as they could not be made again."""
    for label in absent:
        storage.set_mark(output_dir, label, ABSENT, present=True)
    if absent:
        log.info("No longer in the input, so the group level will leave them out: %s", listed(absent))


def _process_everyone(people: list[Person], workspace: Workspace, nprocs: int) -> list[ElmwaveError]:
    states: Counter[str] = Counter()
    errors: list[ElmwaveError] = []
    for outcome in run_all(partial(process_person, workspace), people, nprocs, "People"):
        for note in outcome.notes:
            log.info("%s", note)
        states.update(outcome.states)
        errors += outcome.errors
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    log.info("Scans: %s. Reports are in %s", counts or "none", workspace.output_dir)
    return errors


def _as_one_error(errors: list[ElmwaveError], n_people: int) -> ElmwaveError:
    """It has the lowest of their exit statuses."""
    error_class = type(min(errors, key=lambda error: error.status))
    causes = sorted({str(error) for error in errors})
    if n_people == 1 and len(errors) == 1:
        return error_class(causes[0])
    lines = [f"{len(errors)} failed; all others are finished.", *causes[:_ERRORS_REPEATED]]
    return error_class("\n  ".join(lines))
