"""Nothing from after the scan tells who converts, in simulated tables laid out as ADNI's and OASIS's."""

import numpy as np
import pandas as pd
import pytest

from bidsapp.api import load_features
from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.options import parse
from tests.support import elmwave, table

PEOPLE = range(40)  # the odd ones convert: 1, 5, … at month 6, and 3, 7, … at month 24
OWN_LABELS = "--participants-file labels.csv --participants-file adni.csv --measures m.csv --contrast pMCI:sMCI"
CONVERSION = "--participants-file adni.csv --measures m.csv --conversion MCI:AD"


def ptid(person):
    return f"002_S_{100 + person:04d}"


def day(month, later=0):
    return pd.Timestamp("2010-01-15") + pd.Timedelta(days=round(month * 30.44) + later)


def adni():
    rows = []
    for person in PEOPLE:
        for month in (0, 6, 12, 24, 36):
            has_converted = person % 2 and month >= (6 if person % 4 == 1 else 24)
            visit = {"VISCODE": f"m{month:02d}" if month else "bl", "EXAMDATE": str(day(month).date())}
            findings = {"DX": "Dementia" if has_converted else "MCI", "MMSE": 28 - month // 6 + person % 3}
            rows.append({"RID": 100 + person, "PTID": ptid(person), "DX_bl": "LMCI"} | visit | findings)
    return pd.DataFrame(rows)


def measures(names=None, **columns):
    volumes = pd.DataFrame(np.random.default_rng(0).normal(100, 5, (len(PEOPLE), 4))).add_prefix("volume")
    return volumes.assign(**(names or {"PTID": list(map(ptid, PEOPLE))}), **columns)


def but_for(person, own, usual):
    return [own if other == person else usual for other in PEOPLE]


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    """Gives cohort.tsv, by the number of each person, for the options and the tables that differ from the usual."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bids").mkdir()

    def analysed(options, **tables):
        labels = pd.DataFrame({"PTID": map(ptid, PEOPLE), "group": ["sMCI", "pMCI"] * 20, "code": [0, 1] * 20})
        for name, rows in ({"adni": adni(), "labels": labels} | tables).items():
            rows.to_csv(f"{name}.csv", index=False)
        settings = parse(["bids", "out", "group", *options.split()], lambda: 1)
        people = design_study(include(settings), settings).people
        return people.set_index(people.participant_id.str[-2:].astype(int))

    return analysed


@pytest.mark.parametrize(
    "visit",
    [
        {"EXAMDATE": but_for(3, day(36), day(0))},
        {"EXAMDATE": but_for(3, day(30), day(0))},
        {"VISCODE": but_for(3, "v31", "v02"), "EXAMDATE": but_for(3, day(36), day(0))},
    ],
)
def test_a_scan_after_conversion_does_not_enter_under_ones_own_labels(cohort, visit):
    assert set(cohort(OWN_LABELS, m=measures(**visit)).index) == set(PEOPLE) - {3}


@pytest.mark.parametrize(
    ("first", "later"), [("baseline", "followup"), ("MR1", "MR2"), ("wave1", "wave2"), ("bl", "fu1"), ("M000", "M024")]
)
def test_a_lone_later_visit_is_known_by_its_name_and_a_coded_class_by_the_contrast(cohort, first, later):
    options = "--participants-file labels.csv --measures m.csv --label-column code --contrast pMCI=1:sMCI=0"
    assert set(cohort(options, m=measures(session=but_for(3, later, first))).index) == set(PEOPLE) - {3}


def test_an_undated_scan_takes_the_first_visits_scores_and_no_later_one(cohort):
    clinic = adni()
    clinic.loc[(clinic.RID == 103) & (clinic.VISCODE != "m36"), "MMSE"] = np.nan
    scores = cohort(OWN_LABELS, m=measures(), adni=clinic).MMSE
    assert scores.dropna().to_dict() == {person: 28 + person % 3 for person in PEOPLE if person != 3}


def test_the_visit_before_a_scan_counts_and_not_a_nearer_one_after_it(cohort):
    clinic = adni().replace({"EXAMDATE": {str(day(6).date()): str(day(0, 140).date())}})
    people = cohort(CONVERSION, m=measures(scan_date=day(0, 80)), adni=clinic)
    assert people.label.tolist() == ["stable", "converter"] * 20 and (people.clinical_visit == "bl").all()


def test_a_scans_own_date_outweighs_its_label(cohort):
    people = cohort(CONVERSION, m=measures(VISCODE="bl", scan_date=but_for(1, day(0, 250), day(0))))
    assert set(people.index) == set(PEOPLE) - {1}
    people = cohort(CONVERSION, m=measures(VISCODE="sc", EXAMDATE=but_for(2, day(0, -300), day(0, -10))))
    assert set(people.index) == set(PEOPLE) - {2} and set(people.days_to_clinical_visit) == {10}


def test_33_months_by_the_labels_are_follow_up_enough(cohort):
    clinic = adni().drop(columns="EXAMDATE")
    assert 0 in cohort(CONVERSION, m=measures(VISCODE=but_for(0, "m03", "bl")), adni=clinic).index


def test_adnis_codes_roster_numbers_and_gaps_lose_nobody(cohort):
    clinic = adni().assign(VISCODE2=lambda rows: rows.VISCODE)
    clinic.loc[1, "EXAMDATE"] = "-4"
    clinic.loc[[15, 18], "VISCODE2"] = "-4"
    clinic.loc[[5, 6], ["DX", "EXAMDATE"]] = [[None, str(day(0).date())], ["Dementia", str(day(0, 175).date())]]
    unscheduled = pd.DataFrame([{"RID": 105, "PTID": ptid(5), "VISCODE": "uns1", "DX": "Dementia"}])
    by_roster = measures({"RID": [100 + person for person in PEOPLE]}, VISCODE="bl")
    people = cohort(CONVERSION, m=by_roster, adni=pd.concat([clinic, unscheduled]))
    assert people.label.tolist() == ["stable", "converter"] * 20


def test_oasis_2s_table_joins_by_the_scans_names(cohort):
    rows = [
        {"Subject ID": f"OAS2_{person:04d}", "MRI ID": f"OAS2_{person:04d}_MR{visit}", "Visit": visit}
        | {"MR Delay": 600 * (visit - 1), "CDR": 1 if person % 2 and visit > 1 else 0.5}
        for person in PEOPLE
        for visit in (1, 2, 3)
    ]
    scans = measures({"subject": [f"OAS2_{person:04d}_MR1" for person in PEOPLE]})
    options = "--participants-file oasis.csv --measures m.csv --label-column CDR --conversion 0.5:1"
    assert cohort(options, m=scans, oasis=pd.DataFrame(rows)).label.tolist() == ["stable", "converter"] * 20


def test_an_ad_model_scores_converters_high_whichever_class_is_named_first(cohort, tmp_path):
    groups = ["HC", "AD"] * 10 + ["sMCI", "pMCI"] * 10
    scans = measures()
    scans["volume0"] -= 30 * (scans.index % 2)
    cohort("--participants-file labels.csv --measures m.csv", m=scans, labels=scans[["PTID"]].assign(group=groups))
    tables = ["--participants-file", "labels.csv", "--measures", "m.csv"]
    assert (
        elmwave("bids", "out", "group", *tables, "--contrast", "AD:HC", "--repeats", 1, "--classifiers", "ridge") == 0
    )
    applied = ["--model", "out/group/main/model", "--contrast", "sMCI:pMCI", "--name", "who"]
    assert elmwave("bids", "out", "group", *tables, *applied) == 0
    result = table(tmp_path / "out/group/who/results.tsv")
    assert result.contrast[0] == "pMCI:sMCI" and result.auc[0] > 0.9
    assert len(load_features("bids", "out", "table:m", [*tables, "--contrast", "AD:HC"])) == 20
