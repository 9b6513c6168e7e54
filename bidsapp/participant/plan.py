"""What the participant level has to do, decided from file names before anything is written."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bidsapp.atlases.library import image_in_dataset, is_file, keep_copy, load_atlas
from bidsapp.errors import DataError, ElmwaveError, MissingInputError, listed
from bidsapp.io.datasets import require_folder
from bidsapp.io.names import Filters, labels_in
from bidsapp.io.records import stored_scans
from bidsapp.participant.finder import JobFinder
from bidsapp.participant.freshness import has_result, is_out_of_reach
from bidsapp.participant.jobs import Person, ScanJob
from bidsapp.phenotypes.excluded import entries_of, read_entries
from bidsapp.readers.anatomy import GreyMatterMap
from bidsapp.readers.freesurfer import FreeSurferReader, SubjectsDir, find_subjects_dir, named_subjects_dir
from bidsapp.readers.inventory import what_is_there
from bidsapp.readers.reader import load_reader
from bidsapp.readers.segmentations import find_pattern_maps
from bidsapp.readers.sources import Source, find_source
from bidsapp.registry import FALLBACK_READER, FMRI
from bidsapp.settings import ParticipantSettings

_OTHERS_CONSULTED = 100


def with_filtered_sessions(settings: ParticipantSettings) -> ParticipantSettings:
    """A filter file's sessions act as --session-label, so that a run for one leaves the others' results alone."""
    filters = Filters.read(settings.bids_filter_file)
    wanted = filters.queries.get("bold", {}).get("ses", [])
    are_labels = all(isinstance(session, str) and session.replace("+", "").isalnum() for session in wanted)
    if settings.session_label or not are_labels:
        return settings
    return replace(settings, session_label=tuple(wanted))


class Plan(NamedTuple):
    """Who is to be processed, and who has gone."""

    root: Path  # the input folder
    upstream: str  # the name and version of the tool that wrote it
    people: list[Person]
    absent: list[str]  # the labels of those who have results, and are no longer in the input


def make_plan(settings: ParticipantSettings) -> Plan:
    """Everyone's jobs. Raises an `ElmwaveError` if the input or the options give nobody a usable scan."""
    require_folder(settings.bids_dir, "BIDS_DIR")
    folder = settings.fmriprep_dir or settings.bids_dir
    require_folder(folder, "--fmriprep-dir")
    filters = Filters.read(settings.bids_filter_file)
    source, maps, freesurfer = _find_input(folder, settings)
    source.reader.check_options(source, settings.scan_choice, settings.bold)

    outside_bids = set(maps)
    # Subjects that merely lie beside the input, perhaps under other names, add no people to it.
    if freesurfer and (settings.freesurfer_dir or isinstance(source.reader, FreeSurferReader)):
        outside_bids |= freesurfer.labels()
    # FreeSurfer's own folders are named for visits as well as people.
    has_bids_folders = not (freesurfer and freesurfer.path == source.root)
    labels, absent = _labels(source, outside_bids, settings, has_bids_folders=has_bids_folders)
    finder = JobFinder(source, settings.scan_choice, filters, freesurfer, has_pattern=bool(settings.gm_pattern))
    people = [finder.person(label, maps.get(label, [])) for label in labels]
    if refusal := _reason_to_stop(people, source, settings):
        # One job of an array must give what a run of everyone would, so the options are judged on others too.
        consulted = set(islice(labels_in(source.root, "sub"), _OTHERS_CONSULTED))
        others = [finder.person(label, []) for label in sorted(consulted - set(labels))]
        if _reason_to_stop(people + others, source, settings):
            raise refusal
    given = []
    if settings.exclude:
        everyone = {*labels_in(source.root, "sub"), *labels_in(settings.bids_dir, "sub"), *outside_bids, *labels}
        given = read_entries(settings.exclude, everyone, refuse_unknown=not settings.participant_label)
        if not settings.session_label:  # or else the other visits are unknown
            for person in people:
                person.refuse_unknown_visits(given, labels_in(source.root / f"sub-{person.label}", "ses"))
    people = [person.excluding(entries_of(person.label, given, settings.output_dir), given) for person in people]
    return Plan(source.root, f"{source.tool} {source.version}".strip(), people, absent)


class _Input(NamedTuple):
    source: Source
    maps: dict[str, list[GreyMatterMap]]  # by label, those that have no BIDS names
    freesurfer: SubjectsDir | None


def _find_input(folder: Path, settings: ParticipantSettings) -> _Input:
    source = find_source(folder, settings.participant_label, lenient=settings.skip_bids_validator)
    if settings.freesurfer_dir:
        freesurfer: SubjectsDir | None = named_subjects_dir(settings.freesurfer_dir)
    else:
        freesurfer = find_subjects_dir(folder, source)
    # T1Prep's folders pass for sMRIPrep's, so anatomy that does not say it is sMRIPrep's is searched by name too.
    if source and not settings.gm_pattern and (source.reader.has_fmri or source.tool.lower() == "smriprep"):
        return _Input(source, {}, freesurfer)
    maps = find_pattern_maps(settings)
    if source or settings.gm_pattern or maps or _others_have_maps(settings):
        return _Input(source or Source(folder, load_reader(FALLBACK_READER)), maps, freesurfer)
    if freesurfer:
        return _Input(Source(folder, FreeSurferReader()), {}, freesurfer)
    raise DataError(f"No usable scans: {what_is_there(folder)}")


def _others_have_maps(settings: ParticipantSettings) -> bool:
    """A job for someone without a map must not say that the folder has none."""
    return bool(settings.participant_label and find_pattern_maps(replace(settings, participant_label=())))


def _labels(
    source: Source, outside_bids: set[str], settings: ParticipantSettings, *, has_bids_folders: bool
) -> tuple[list[str], list[str]]:
    """Of those asked for: who is to be processed, and who has results but has gone from the input."""
    out = settings.output_dir
    in_folders = labels_in(source.root, "sub") if has_bids_folders else ()  # listed only if that is needed
    asked = settings.participant_label or {*in_folders, *outside_bids, *labels_in(out, "sub")}
    present = []
    absent = []
    unknown = []
    for label in sorted(asked):
        # A broken link is still in the input, only out of reach.
        is_listed = label in outside_bids or os.path.lexists(source.root / f"sub-{label}")
        if is_listed or any(is_out_of_reach(key.folder(out), source.root) for key in stored_scans(out, label)):
            present.append(label)
        elif not settings.participant_label or any(has_result(key.folder(out)) for key in stored_scans(out, label)):
            absent.append(label)
        elif (settings.bids_dir / f"sub-{label}").is_dir():
            present.append(label)
        else:
            unknown.append(label)
    if unknown:
        known = sorted({*in_folders, *outside_bids})
        raise MissingInputError(
            f"{source.root} has no participant {listed(f'sub-{label}' for label in unknown)}. "
            f"It has {listed(known, 5)}. Check --participant-label."
        )
    return present, absent


def _reason_to_stop(people: list[Person], source: Source, settings: ParticipantSettings) -> ElmwaveError | None:
    """A mistyped option must not pass for a cohort without scans, and so wipe earlier results."""
    jobs = [job for person in people for job in person.jobs]
    wanted = settings.session_label
    if wanted and not any(job.key.session in wanted for job in jobs):
        sessions: set[str] = set()
        for person in people:
            sessions.update(labels_in(source.root / f"sub-{person.label}", "ses"))
        if sessions.isdisjoint(wanted):
            return MissingInputError(
                f"{source.root} has no session {listed(wanted)} for these people "
                f"(sessions found: {listed(sorted(sessions))}). Check --session-label."
            )
    if error := _why_none_is_usable(jobs, source):
        return error
    chose_runs = settings.task or settings.atlas or settings.bids_filter_file
    if chose_runs:
        return _why_none_is_usable([job for job in jobs if job.key.datatype == FMRI.datatype], source)
    return None


def _why_none_is_usable(jobs: list[ScanJob], source: Source) -> ElmwaveError | None:
    problems = [job.problem for job in jobs]
    if not problems or not all(problems):
        return None
    errors = [problem for problem in problems if isinstance(problem, ElmwaveError)]
    if errors:
        return errors[0]
    reasons = list(dict.fromkeys(map(str, problems)))
    return DataError(f"No usable scans in {source.root}. {' '.join(reasons[:2])}")


def keep_atlases(plan: Plan, atlases: tuple[str, ...], output_dir: Path) -> None:
    """Copy users' atlases into the output, where the group level finds them for its maps."""
    named_by_runs: set[str] = set()
    for person in plan.people:
        for job in person.jobs:
            named_by_runs.update(run.atlas for run in job.runs if run.atlas)
    if named_by_runs:
        images = {name: image_in_dataset(plan.root, name) for name in named_by_runs}
    else:
        images = {load_atlas(atlas).name: Path(atlas) for atlas in filter(is_file, atlases)}
    for name, image in images.items():
        if image:
            keep_copy(image, name, output_dir)
