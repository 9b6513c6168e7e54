"""Who enters the group level: everyone with a usable, labelled visit, each once."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsapp.errors import DataError, MissingInputError, listed
from bidsapp.group.measures import ModelColumns, account_of, join_tables
from bidsapp.group.people import Inclusion, Participant
from bidsapp.group.visits import choose_visit, read_results
from bidsapp.io import records
from bidsapp.io.datasets import require_folder
from bidsapp.io.names import labels_in
from bidsapp.io.tables import key
from bidsapp.phenotypes.conversion import Conversion, ConversionTarget, check_outcomes
from bidsapp.phenotypes.diagnoses import AT_EACH_VISIT, Diagnoses
from bidsapp.phenotypes.labels import labels_in_contrasts
from bidsapp.phenotypes.tables import Phenotypes
from bidsapp.phenotypes.targets import DiagnosisTarget, Exclusion, Target, VisitOptions
from bidsapp.phenotypes.visits import Calendar, Timeline
from bidsapp.readers.measures import MeasureFile
from bidsapp.readers.runs import REST
from bidsapp.registry import FMRI, FREESURFER
from bidsapp.settings import MAX_PEOPLE, GroupSettings


@dataclass(frozen=True)
class _Targets:
    """What everyone's targets share."""

    phenotypes: Phenotypes
    calendar: Calendar
    options: VisitOptions
    diagnoses: Diagnoses
    at_each_visit: Diagnoses | None  # the plain diagnoses, if the label comes from another column
    conversion: Conversion | None

    @classmethod
    def of(
        cls, settings: GroupSettings, phenotypes: Phenotypes, model_labels: Collection[str], *, needs_label: bool
    ) -> "_Targets":
        asked_for = labels_in_contrasts([settings.conversion] if settings.conversion else settings.contrast)
        column = settings.label_column
        diagnoses = Diagnoses(phenotypes, column, {*model_labels, *asked_for}, follow_up=bool(settings.conversion))
        options = VisitOptions(settings.session_label, needs_label or bool(settings.conversion))
        if options.needs_label or column:
            diagnoses.require()
        conversion = Conversion.parse(settings.conversion, settings.horizon, diagnoses) if settings.conversion else None
        others = [name for name in AT_EACH_VISIT if column and key(column) != name and phenotypes.has_column([name])]
        at_each_visit = Diagnoses(phenotypes, others[0], follow_up=True) if others else None
        return cls(phenotypes, Calendar(phenotypes), options, diagnoses, at_each_visit, conversion)

    def of_person(self, label: str, scanned: Collection[str]) -> Target:
        timeline = Timeline(self.phenotypes, self.calendar, label)
        if self.conversion:
            return ConversionTarget(label, timeline, self.options, scanned, self.diagnoses, self.conversion)
        return DiagnosisTarget(label, timeline, self.options, scanned, self.diagnoses, self.at_each_visit)


def include(
    settings: GroupSettings,
    model_labels: Collection[str] = (),
    model_columns: ModelColumns | None = None,
    *,
    needs_label: bool = True,
) -> Inclusion:
    """Join the participant level's results to the tables.

    `model_labels` are the diagnoses that a saved model knows, and `model_columns` the measures that it takes.
    """
    out = settings.output_dir
    require_folder(settings.bids_dir, "BIDS_DIR")
    with_results = _people_with_results(out, settings.participant_label)
    if not with_results and not settings.measures:
        raise MissingInputError(
            f"{out} holds no participant results. Run the participant level into it first, or give tables of measures "
            "with --measures."
        )
    # FreeSurfer's subjects are no people's folders, though their names start as those do.
    in_input = labels_in(settings.bids_dir, "sub")
    folders = {*with_results, *(label for label in in_input if not (settings.bids_dir / f"sub-{label}/stats").exists())}
    files = sorted(map(MeasureFile.read, settings.measures), key=lambda file: file.stem)
    phenotypes = Phenotypes(
        settings.bids_dir,
        settings.participants_file,
        folders,
        settings.participant_label,
        measures=[file.table for file in files],
        scanned=lambda: {session for label in with_results for session in labels_in(out / f"sub-{label}", "ses")},
    )
    tables = join_tables(files, phenotypes, settings, model_columns)
    targets = _Targets.of(settings, phenotypes, model_labels, needs_label=needs_label)
    in_tables = {label for table in tables for label in table.rows}
    labels = _people_asked_for(out, folders | phenotypes.listed | in_tables, settings.participant_label)
    if len(in_tables.intersection(labels)) > MAX_PEOPLE:
        raise DataError(f"--measures has {len(in_tables):,} people; the limit is {MAX_PEOPLE:,}. Keep fewer rows.")

    people, exclusions, followed = [], [], []
    for label in labels:
        results = read_results(out, label, phenotypes, settings.config.quality.max_mean_fd)
        for table in tables:
            table.add_to(results, label, [*settings.session_label, *phenotypes.sessions(label), *results.sessions])
        target = targets.of_person(label, results.sessions)
        person, lacks = choose_visit(results, target)
        people.append(person)
        exclusions += [*lacks, *_not_in_the_study(out, label, phenotypes)]
        if isinstance(target, ConversionTarget):
            followed.append(target.months_followed)
    if targets.conversion:
        reasons = [exclusion.reason for exclusion in exclusions]
        check_outcomes(targets.conversion, followed, {person.diagnosis for person in people}, reasons)

    inclusion = Inclusion(
        tuple(people),
        phenotypes,
        targets.diagnoses,
        len(labels),
        conversion=targets.conversion,
        measures=account_of(tables),
    )
    inclusion = inclusion.excluding(exclusions)
    inclusion = inclusion.excluding(_other_software(inclusion.people))
    inclusion = inclusion.excluding(_other_tasks(inclusion.people))
    inclusion = inclusion.excluding(_copies(inclusion.people))
    if not inclusion.people:
        examples = inclusion.table().drop_duplicates("reason").head(3)
        causes = " ".join(examples.participant_id + ": " + examples.reason)
        hint = _failed_join(out, with_results or sorted(in_tables), phenotypes)
        raise DataError(f"Nobody in {out} can be classified. {causes}{hint}")
    return inclusion


def _people_with_results(out: Path, asked_for: Collection[str]) -> list[str]:
    labels = sorted(labels_in(out, "sub"))
    if len(asked_for or labels) > MAX_PEOPLE:
        raise DataError(f"{out} holds {len(labels):,} people; the limit is {MAX_PEOPLE:,}. Use --participant-label.")
    _refuse_unfinished(out, asked_for or labels)
    return labels


def _people_asked_for(out: Path, everyone: set[str], asked_for: Collection[str]) -> list[str]:
    if unknown := [f"sub-{label}" for label in sorted(set(asked_for) - everyone)]:
        raise MissingInputError(f"{out} has no participant {listed(unknown)}. Check --participant-label.")
    return sorted(asked_for or everyone)


def _not_in_the_study(out: Path, label: str, phenotypes: Phenotypes) -> list[Exclusion]:
    if absence := records.absence(out, label):
        return [Exclusion(label, absence)]
    if phenotypes.is_unlisted(label):
        return [Exclusion(label, "No row of --participants-file has this person's identifier.")]
    return []


def _refuse_unfinished(out: Path, labels: Collection[str]) -> None:
    """With some people or visits still to come, the result would be another than that of the finished run."""
    marked = [label for label in sorted(labels) if records.is_unfinished(out, label)]
    if unfinished := [f"sub-{label}" for label in marked if not records.absence(out, label)]:
        raise DataError(
            f"The participant level is still running, or was stopped, for {listed(unfinished)} in {out}. "
            "Wait for it, or run it again for the same sessions; it does only what is left."
        )


def _failed_join(out: Path, with_results: list[str], phenotypes: Phenotypes) -> str:
    """The labels on both sides, if the tables and the results have no person or no visit in common."""
    if not phenotypes.tables:
        return ""
    table = phenotypes.tables[0].path
    known = [label for label in with_results if phenotypes.person_lines(label) or phenotypes.visit_lines(label, "")]
    if not known or all(map(phenotypes.is_unlisted, known)):
        return (
            f" No label matches: the results are those of {listed(with_results, 3)}, and {table} has "
            f"{listed(sorted(phenotypes.listed), 3)}. Write the table's labels as the folders have them."
        )
    for label in known:
        scanned = sorted({key.session for key in records.stored_scans(out, label)} - {""})
        rows = phenotypes.visit_lines(label, "")
        if scanned and rows and not any(phenotypes.visit_lines(label, session) for session in scanned):
            return (
                f" No visit matches: sub-{label} has results for {listed(scanned, 4)}, and {rows[0].table.path} has "
                f"{listed(phenotypes.visit_labels(label), 4)}. Write the table's visits as the folders have them."
            )
    return ""


def _other_tasks(people: Sequence[Participant]) -> list[Exclusion]:
    """Someone without a resting run falls back on their only task, which does not belong among rest."""
    scanned = [person for person in people if FMRI in person.scans]
    tasks = {person.label: person.scans[FMRI].first_feature["settings"].get("Task") for person in scanned}
    if REST not in tasks.values():
        return []
    others = {label: task for label, task in tasks.items() if task != REST}
    return [Exclusion(label, f"No resting run; only task '{task}'.", FMRI) for label, task in others.items()]


def _other_software(people: Sequence[Participant]) -> list[Exclusion]:
    """FreeSurfer's versions and FastSurfer measure differently, so only the commonest is pooled."""
    segmented = [person for person in people if FREESURFER in person.scans]
    software = {person.label: person.scans[FREESURFER].first_feature["settings"]["Software"] for person in segmented}
    exclusions = []
    for commonest, _ in Counter(software.values()).most_common(1):
        for label, own in software.items():
            if own != commonest:
                reason = f"Measured by {own}, and most people by {commonest}. Run one version on everyone."
                exclusions.append(Exclusion(label, reason, FREESURFER))
    return exclusions


def _copies(people: Sequence[Participant]) -> list[Exclusion]:
    """One scan under two labels would put the same person on both sides of a split."""
    owners: dict[str, str] = {}
    copies = []
    for person in people:
        twins = [owners[fingerprint] for fingerprint in person.fingerprints if fingerprint in owners]
        if twins:
            reason = f"Has the same scan as sub-{twins[0]}, so is taken to be the same person."
            copies.append(Exclusion(person.label, reason))
        for fingerprint in person.fingerprints:
            owners.setdefault(fingerprint, person.label)
    return copies
