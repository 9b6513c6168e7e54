"""Who converts, on simulated people whose courses are known. Their scans are small ready-made series."""

import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from bidsapp.demo.layouts import LAYOUTS, write_tables
from bidsapp.demo.people import draw_participant
from bidsapp.errors import ElmwaveError
from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.options import parse
from bidsapp.phenotypes.conversion import Conversion, Seen
from tests.conftest import built_once, copied
from tests.support import ROOT, coupled_series, elmwave, rewrite_table, table, write_series

MCI_TO_AD = Conversion(("MCI", "AD"), ("MCI",), ("AD",), 36)


def history(text):
    return [Seen(float(month), name) for month, name in (visit.split() for visit in text.split(","))]


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ("0 MCI, 12 AD", "CONVERTER"),
        ("0 MCI, 36 MCI, 38.9 AD", "CONVERTER"),
        ("0 MCI, 33.1 MCI", "STABLE"),
        ("0 MCI, 60 MCI", "STABLE"),
        ("0 MCI, 36 MCI, 48 AD", "STABLE"),
        ("-24 HC, 0 MCI, 36 MCI, 48 HC", "STABLE"),
        ("0 MCI, 32 MCI", "Short follow-up"),
        ("0 MCI", "Short follow-up"),
        ("0 MCI, 24 MCI, 40 AD", "A gap across the horizon"),
        ("0 MCI, 12 HC, 36 MCI", "Reversion"),
        ("0 MCI, 12 AD, 24 MCI", "Reversion"),
        ("-12 AD, 0 MCI, 36 MCI", "Reversion"),
        ("0 MCI, 12 FTD, 36 FTD", "Another diagnosis"),
    ],
)
def test_each_course_has_its_class_or_its_reason(visits, expected):
    outcome = MCI_TO_AD.outcome(history(visits))
    assert (outcome.label or outcome.reason).startswith(expected)


def test_from_control_straight_to_dementia_is_a_conversion():
    assert Conversion(("HC", "MCI"), ("HC",), ("MCI",), 36).outcome(history("0 HC, 24 AD")).label == "CONVERTER"


@given(
    st.lists(st.tuples(st.integers(1, 80), st.sampled_from(["HC", "MCI", "AD"])), max_size=6, unique_by=lambda v: v[0])
)
def test_a_class_always_has_its_evidence(visits):
    seen = [Seen(0, "MCI"), *(Seen(*visit) for visit in sorted(visits))]
    outcome = MCI_TO_AD.outcome(seen)
    demented_in_time = any(own.diagnosis == "AD" and own.months <= 39 for own in seen)
    assert bool(outcome.label) != bool(outcome.reason)
    if outcome.label:
        assert demented_in_time == (outcome.label == "CONVERTER")
    if outcome.label == "STABLE":
        assert any(own.diagnosis == "MCI" and own.months >= 33 for own in seen)


def scan_path(bids, layout, person, visit):
    label, session = layout.label(person), layout.session(person, visit)
    return (
        bids
        / f"derivatives/toy/sub-{label}/ses-{session}/func/sub-{label}_ses-{session}_task-rest_atlas-Toy_timeseries.tsv"
    )


PEOPLE = [draw_participant(number, 0, n_visits=4) for number in range(54)]


def simulated(factory, name):
    """The demo's people and tables. The first two visits are scanned, and coupling falls with atrophy."""

    def build(bids, out):
        rng = np.random.default_rng(0)
        write_tables(bids, PEOPLE, LAYOUTS[name])
        for person in PEOPLE:
            for visit in person.visits[: 2 if name == "bids" else 1]:
                series = coupled_series(rng, 1.7 - visit.traits.atrophy, n_rows=200)
                write_series(scan_path(bids, LAYOUTS[name], person, visit), series)
        assert elmwave(bids, out, "participant") == 0

    return built_once(factory, f"visits-{name}", build)


@pytest.fixture
def study(tmp_path_factory, tmp_path):
    return copied(simulated(tmp_path_factory, "bids"), tmp_path)


def designed(study, *options):
    settings = parse([str(word) for word in (study.bids, study.out, "group", *options)], lambda: 1)
    return design_study(include(settings), settings)


def truth(study, diagnosis="MCI"):
    return table(study.bids / "code/truth.tsv").query("diagnosis == @diagnosis").set_index("participant_id").course


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("bids", "--conversion MCI:AD"),
        ("adni", "--conversion mci:dementia --participants-file {bids}/ADNIMERGE.csv"),
        ("oasis3", "--conversion 0.5:1.0+2 --participants-file {bids}/OASIS3_UDSb4_cdr.csv --label-column CDR"),
    ],
)
def test_labels_are_the_simulations_truth_in_every_layout(tmp_path_factory, layout, options):
    study = simulated(tmp_path_factory, layout)
    design = designed(study, *options.format(bids=study.bids).split())
    courses = truth(study)
    assert set(courses) == {"converter", "stable", "dropout", "reverter"}
    labels = design.people.set_index("participant_id").label
    assert labels.to_dict() == courses[courses.isin(["converter", "stable"])].to_dict()
    reasons = design.inclusion.table().set_index("participant_id").reason
    assert reasons[courses.index[courses == "dropout"]].str.startswith("Short follow-up").all()
    assert reasons[courses.index[courses == "reverter"]].str.startswith("Reversion").all()
    baseline_scores = [person.visits[0].mmse for person in PEOPLE if f"sub-{LAYOUTS[layout].label(person)}" in labels]
    assert sorted(design.people.MMSE) == sorted(baseline_scores)


def test_a_later_scan_changes_no_feature_that_is_used(study):
    before = designed(study, "--conversion", "MCI:AD").study.cohort
    rng = np.random.default_rng(1)
    for path in study.bids.glob("derivatives/toy/sub-*/ses-M012/func/*.tsv"):
        write_series(path, coupled_series(rng, 3.0))
    assert elmwave(study.bids, study.out, "participant") == 0
    after = designed(study, "--conversion", "MCI:AD").study.cohort
    for name, block in before.blocks.items():
        np.testing.assert_array_equal(after.blocks[name].values, block.values)


@pytest.mark.parametrize(
    "visit", [{}, {"session_id": "M012"}, {"EXAMDATE": "2021-06-30"}], ids=["undated", "label", "date"]
)
def test_measures_that_may_be_from_after_the_scan_do_not_enter(study, visit):
    people = table(study.bids / "participants.tsv")[["participant_id"]]
    people.assign(volume=np.random.default_rng(0).random(len(people)), **visit).to_csv(
        study.bids / "t.csv", index=False
    )
    design = designed(study, "--conversion", "MCI:AD", "--measures", study.bids / "t.csv")
    assert "table:t" not in design.study.cohort.blocks
    assert "from which the outcome is predicted" in design.notes[0]


@pytest.mark.parametrize("with_diagnoses", [True, False])
def test_a_converter_without_a_scan_from_before_converting_gives_none(study, with_diagnoses):
    courses = truth(study)
    rewrite_table(
        study.bids / "participants.tsv",
        lambda rows: rows.insert(
            1, "outcome", rows.participant_id.map(courses).map({"converter": "pMCI", "stable": "sMCI"})
        ),
    )
    early, late = (
        next(f"sub-{own.number:03d}" for own in PEOPLE if [visit.diagnosis for visit in own.visits[:3]] == course)
        for course in (["MCI", "AD", "AD"], ["MCI", "MCI", "AD"])
    )
    for label in (early, late):
        (study.out / label / "ses-M000/func/.record.json").unlink()
    for path in [] if with_diagnoses else study.bids.glob("sub-*/*_sessions.tsv"):
        rewrite_table(path, lambda rows: rows.pop("diagnosis"))
    design = designed(study, "--label-column", "outcome")
    assert design.study.analyses[0].contrast.name == "pMCI:sMCI" and set(design.people.label) == {"pMCI", "sMCI"}
    assert "a later one may follow a conversion" in design.inclusion.reasons_of(early[4:])["everything"]
    assert (late in set(design.people.participant_id)) == with_diagnoses  # still MCI at the second scan


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--conversion MCI:AD --horizon 120", "longer than anyone's follow-up, which is at most 37 months"),
        ("--conversion MCI:AD --horizon 6", "There are no converters"),
        ("--conversion MCI:FTD", "no visit has the diagnosis FTD"),
        ("--conversion AD:MCI", "the earlier first"),
        ("--horizon 24", "no effect without --conversion"),
        ("--conversion MCI:AD --contrast AD:HC", "Drop --contrast"),
        ("--clinical age MMSEE", "no table has that column. Did you mean 'MMSE'?"),
        ("--clinical diagnosis", "that is the diagnosis itself"),
    ],
)
def test_a_question_that_cannot_be_answered_gets_one_message(tmp_path_factory, options, message):
    with pytest.raises(ElmwaveError) as refusal:
        designed(simulated(tmp_path_factory, "bids"), *options.split())
    assert message in str(refusal.value)


def test_an_ad_model_picks_out_converters_whom_that_contrast_never_saw(study, capsys):
    quick = ["--repeats", 1, "--classifiers", "ridge"]
    assert elmwave(study.bids, study.out, "group", "--contrast", "AD:HC", "MCI:HC", *quick) == 0
    model = ["--model", study.out / "group/main/model"]
    assert elmwave(study.bids, study.out, "group", *model, "--conversion", "MCI:AD", "--name", "who") == 0
    result, predictions = (table(study.out / f"group/who/{name}.tsv") for name in ("results", "predictions"))
    assert not predictions.in_training.any() and result.n[0] == truth(study).isin(["converter", "stable"]).sum()
    assert (result.contrast[0], result.trained_on[0]) == ("converter:stable", "AD:HC")
    assert result.auc[0] == pytest.approx(roc_auc_score(predictions.label == "converter", predictions.score))
    assert result.auc[0] > 0.8 and "not of conversion" in capsys.readouterr().err

    labels = truth(study).map({"converter": "pMCI", "stable": "sMCI"}).dropna().rename("group")
    labels.to_csv(study.bids / "own.csv")
    own = ["--participants-file", study.bids / "own.csv", "--label-column", "group", "--contrast", "pMCI:sMCI"]
    assert elmwave(study.bids, study.out, "group", *model, *own, "--name", "own") == 0
    assert table(study.out / "group/own/results.tsv").auc[0] == result.auc[0]
    assert elmwave(study.bids, study.out, "group", *model, "--contrast", "MCI:HC", "--name", "seen") == 0
    seen = table(study.out / "group/seen/predictions.tsv").groupby("label").in_training.mean()
    assert seen.to_dict() == {"AD": 0, "HC": 1, "MCI": 1}


def test_adnis_other_tables_join_by_whichever_visit_column_matches(tmp_path_factory, tmp_path):
    study = copied(simulated(tmp_path_factory, "adni"), tmp_path)
    merged = pd.read_csv(study.bids / "ADNIMERGE.csv")
    expected = designed(study, "--participants-file", study.bids / "ADNIMERGE.csv").people
    assert set(expected.label) == {"AD", "MCI", "HC"}
    summary = pd.DataFrame(
        {
            "RID": merged.RID,
            "VISCODE": merged.VISCODE.map({"bl": "v03", "m12": "v11", "m24": "v21", "m36": "v31"}),
            "VISCODE2": merged.VISCODE,
            "DIAGNOSIS": merged.DX.map({"CN": 1, "MCI": 2, "Dementia": 3}).mask(merged.VISCODE == "m24", -4),
        }
    )
    summary.to_csv(study.bids / "DXSUM.csv", index=False)
    found = designed(study, "--participants-file", study.bids / "DXSUM.csv").people
    assert found.label.equals(expected.label) and found.site.astype(int).equals(expected.site.astype(int))
    # Where the visit's own diagnosis is missing, the baseline column's finer word stands in.
    merged.assign(DX=merged.DX.mask(merged.VISCODE == "bl")).to_csv(study.bids / "holes.csv", index=False)
    assert designed(study, "--participants-file", study.bids / "holes.csv").people.label.equals(expected.label)


@pytest.mark.parametrize(("days", "is_matched"), [(180, True), (181, False)])
def test_a_clinical_visit_is_matched_within_180_days(study, days, is_matched):
    first = PEOPLE[0].visits[0]
    visits = {"participant_id": "sub-001", "visit_date": [first.scan_day - pd.Timedelta(days=days), "2030-01-01"]}
    others = pd.DataFrame({"participant_id": ["sub-002"], "visit_date": [PEOPLE[1].visits[0].scan_day], "dx": "MCI"})
    pd.concat([pd.DataFrame(visits | {"dx": ["CN", "AD"]}), others]).to_csv(study.bids / "clinic.csv", index=False)
    for path in study.bids.glob("sub-*/*_sessions.tsv"):
        rewrite_table(path, lambda rows: rows.pop("diagnosis"))
    settings = parse([str(study.bids), str(study.out), "group"], lambda: 1)
    people = include(replace(settings, participants_file=(study.bids / "clinic.csv",))).people
    assert {person.label: person.diagnosis for person in people} == {"002": "MCI"} | (
        {"001": "HC"} if is_matched else {}
    )


@pytest.mark.parametrize(("layout", "heading"), [("adni", "ADNI"), ("oasis3", "OASIS-3")])
def test_the_manuals_recipes_run(tmp_path_factory, tmp_path, monkeypatch, layout, heading):
    study = copied(simulated(tmp_path_factory, layout), tmp_path)
    monkeypatch.chdir(tmp_path)
    section = (ROOT / "docs/recipes.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    commands = [line for line in section.replace("\\\n", " ").splitlines() if line.startswith("elmwave bids")]
    for command in commands:
        quick = ["--repeats", "1", "--classifiers", "ridge"] if " group" in command and "--model" not in command else []
        assert elmwave(*shlex.split(command)[1:], *quick) == 0, command
    results = table(study.out / "group/conversion/results.tsv").set_index("features")
    assert results.n["fused+clinical"] == results.n["clinical"] == truth(study).isin(["converter", "stable"]).sum()
    assert table(study.out / "group/conversion/cohort.tsv").APOE4.isin([0, 1, 2]).all()
