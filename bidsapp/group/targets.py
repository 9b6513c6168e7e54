"""What the options ask people to be classified by."""

from collections.abc import Collection
from dataclasses import dataclass

from bidsapp.phenotypes.conversion import Conversion, ConversionTarget
from bidsapp.phenotypes.diagnoses import AT_EACH_VISIT, Diagnoses
from bidsapp.phenotypes.labels import labels_in_contrasts, prognoses_in_contrasts
from bidsapp.phenotypes.tables import Phenotypes
from bidsapp.phenotypes.targets import DiagnosisTarget, Target, VisitOptions
from bidsapp.phenotypes.visits import Calendar, Timeline
from bidsapp.settings import GroupSettings


@dataclass(frozen=True)
class Targets:
    """What everyone's targets share."""

    phenotypes: Phenotypes
    calendar: Calendar
    options: VisitOptions
    diagnoses: Diagnoses
    at_each_visit: list[Diagnoses]  # the columns of plain diagnoses
    conversion: Conversion | None

    @classmethod
    def of(
        cls, settings: GroupSettings, phenotypes: Phenotypes, model_labels: Collection[str], *, needs_label: bool
    ) -> "Targets":
        """Refuses tables without diagnoses, if those are needed."""
        asked_for = labels_in_contrasts([settings.conversion] if settings.conversion else settings.contrast)
        column = settings.label_column
        diagnoses = Diagnoses(phenotypes, column, {*model_labels, *asked_for}, follow_up=bool(settings.conversion))
        options = VisitOptions(
            settings.session_label, needs_label or bool(settings.conversion), prognoses_in_contrasts(settings.contrast)
        )
        if options.needs_label or column:
            diagnoses.require()
        conversion = Conversion.parse(settings.conversion, settings.horizon, diagnoses) if settings.conversion else None
        at_each_visit = [Diagnoses(phenotypes, name, follow_up=True) for name in AT_EACH_VISIT]
        return cls(phenotypes, Calendar(phenotypes), options, diagnoses, at_each_visit, conversion)

    def of_person(self, label: str, scanned: Collection[str]) -> Target:
        """`scanned` are their sessions with results."""
        timeline = Timeline(self.phenotypes, self.calendar, label)
        if self.conversion:
            return ConversionTarget(label, timeline, self.options, scanned, self.diagnoses, self.conversion)
        return DiagnosisTarget(label, timeline, self.options, scanned, self.diagnoses, self.at_each_visit)
