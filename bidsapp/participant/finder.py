"""One person's jobs, from the names of their files."""

from dataclasses import replace

from bidsapp.errors import ElmwaveError, Excluded, MissingInputError
from bidsapp.io.datasets import study_folders
from bidsapp.io.files import is_broken_link, is_empty_folder, unreadable
from bidsapp.io.names import Filters, labels_in
from bidsapp.io.records import ScanKey
from bidsapp.participant.jobs import Person, ScanJob
from bidsapp.readers.anatomy import GreyMatterMap
from bidsapp.readers.freesurfer import SubjectsDir
from bidsapp.readers.runs import FMRIPREP_REMEDY, Run, functional_files
from bidsapp.readers.sources import Source
from bidsapp.readers.spaces import CohortSpaces
from bidsapp.registry import FREESURFER
from bidsapp.settings import ScanChoice

_NOTHING = f"No preprocessed BOLD run, time series or grey-matter map was found. {FMRIPREP_REMEDY}"
_UNLIKE = "No run of this visit has the task and space of the person's other runs and passes the filters."


class JobFinder:
    """Asks the source's reader for a person's scans. What goes wrong becomes a job's `problem`."""

    def __init__(
        self, source: Source, choice: ScanChoice, filters: Filters, freesurfer: SubjectsDir | None, *, has_pattern: bool
    ) -> None:
        self._freesurfer = freesurfer
        self._source = source
        self._choice = choice
        self._filters = filters
        self._has_pattern = has_pattern  # --gm-pattern replaces the source's own maps
        self._spaces = CohortSpaces(source.root, choice)

    def person(self, label: str, maps: list[GreyMatterMap]) -> Person:
        """`maps` are those that were found for this person outside the source's BIDS folders."""
        jobs = []
        try:
            jobs += self._functional_jobs(label)
        except (Excluded, ElmwaveError) as problem:
            jobs.append(ScanJob(ScanKey(label, "", "func"), self._source, problem=problem))
        try:
            jobs += self._anatomical_jobs(label, maps)
        except (Excluded, ElmwaveError) as problem:
            jobs.append(ScanJob(ScanKey(label, "", "anat"), self._source, problem=problem))
        try:
            jobs += self._freesurfer_jobs(label, jobs)
        except ElmwaveError as problem:
            jobs.append(ScanJob(ScanKey(label, "", FREESURFER.datatype), self._source, problem=problem))
        jobs += self._visits_out_of_reach(label)
        if not jobs:
            jobs.append(ScanJob(ScanKey(label, "", "func"), self._source, problem=Excluded(_NOTHING)))
        return Person(label, tuple(jobs), self._source.simulated)

    def _functional_jobs(self, label: str) -> list[ScanJob]:
        """One for each visit that has functional files."""
        source = self._source
        runs = source.reader.find_runs(source, label, self._spaces.choice_for(label, "func"), self._filters)
        if not runs:
            return []
        by_session: dict[str, list[Run]] = {}
        for file in functional_files(source, label, self._choice):
            by_session[file.get("ses")] = []
        for run in runs:
            by_session.setdefault(run.file.get("ses"), []).append(run)
        jobs = []
        for session, own_runs in by_session.items():
            problem = None if own_runs else Excluded(_UNLIKE)
            jobs.append(ScanJob(ScanKey(label, session, "func"), source, runs=tuple(own_runs), problem=problem))
        return jobs

    def _anatomical_jobs(self, label: str, maps: list[GreyMatterMap]) -> list[ScanJob]:
        source = self._source
        if self._has_pattern and not maps:
            raise Excluded("No grey-matter map of this person matches --gm-pattern.")
        if not maps:
            maps = source.reader.find_maps(source, label, self._spaces.choice_for(label, "anat"), self._filters)
        return [ScanJob(ScanKey(label, grey.session, "anat"), source, grey_matter=grey) for grey in maps]

    def _freesurfer_jobs(self, label: str, others: list[ScanJob]) -> list[ScanJob]:
        if not self._freesurfer:
            return []
        subjects = self._freesurfer.subjects_of(label, self._merged_visits(label, others))
        # Anatomy often sits in another session than the one asked for.
        sessions = list(filter(self._choice.includes, subjects)) or list(subjects)
        jobs = []
        for session in sessions:
            job = ScanJob(ScanKey(label, session, FREESURFER.datatype), self._source)
            found = subjects[session]
            jobs.append(replace(job, problem=found) if isinstance(found, Excluded) else replace(job, freesurfer=found))
        return jobs

    def _merged_visits(self, label: str, jobs: list[ScanJob]) -> tuple[str, ...]:
        """Those that went into a subject that names none: those of the person's maps, or else all."""
        visits = {visit for job in jobs if job.grey_matter for visit in job.grey_matter.visits}
        if not visits:
            for folder in study_folders(self._source.root):
                visits.update(labels_in(folder / f"sub-{label}", "ses"))
        return tuple(sorted(visits))

    def _visits_out_of_reach(self, label: str) -> list[ScanJob]:
        """A visit that is out of reach fails. Passed over, it would let a later visit take its place."""
        folder = self._source.root / f"sub-{label}"
        jobs = []
        for path in [folder, *sorted(folder.glob("ses-*"))]:
            session = "" if path == folder else path.name.removeprefix("ses-")
            if not self._choice.includes(session):
                continue
            if is_broken_link(path):
                problem = unreadable(path, "it is a broken link")
            elif session and self._source.reader.has_fmri and is_empty_folder(path):
                problem = MissingInputError(f"{path} is empty. Fetch it (datalad get) or mount it; or remove it.")
            else:
                continue
            jobs.append(ScanJob(ScanKey(label, session, "func"), self._source, problem=problem))
        return jobs
