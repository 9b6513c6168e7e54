"""cohort.tsv: each person's visit, label and covariates, as they were used."""

from collections.abc import Sequence

import pandas as pd

from bidsapp.evaluation.study import Contrast
from bidsapp.group.clinical import ClinicalData
from bidsapp.group.covariates import Covariates
from bidsapp.group.people import Inclusion
from bidsapp.phenotypes.identifiers import session_id


def cohort_table(
    inclusion: Inclusion, contrasts: Sequence[Contrast], covariates: Covariates, clinical: ClinicalData | None = None
) -> pd.DataFrame:
    """One row for everyone who is in. `label` is their class, or their diagnosis if that has several or none."""
    classes: dict[str, set[str]] = {}
    for contrast in contrasts:
        for name, members in zip(contrast.classes, contrast.members):
            for diagnosis in members:
                classes.setdefault(diagnosis, set()).add(name)
    rows = []
    for person in inclusion.people:
        spelt = inclusion.diagnoses.spelling(person.diagnosis) or None
        own_classes = classes.get(person.diagnosis, set())
        rows.append(
            {
                "participant_id": f"sub-{person.label}",
                "session_id": session_id(person.session),
                "label": min(own_classes) if len(own_classes) == 1 else spelt,
                "diagnosis": spelt,
                **dict(person.details),
                "modalities": ", ".join(map(str, person.scans)),
            }
        )
    parts = [pd.DataFrame(rows), covariates.frame(inclusion.people)]
    if clinical:
        parts.append(clinical.values.loc[[person.label for person in inclusion.people]].reset_index(drop=True))
    table = pd.concat(parts, axis="columns")
    return table.loc[:, ~table.columns.duplicated()]  # most clinical data are covariates too
