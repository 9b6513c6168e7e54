"""Diagnoses and visits: who gives which row."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from bidsapp.errors import DataError, UsageError
from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.io import records, storage
from bidsapp.registry import GREY_MATTER
from bidsapp.settings import GroupSettings
from tests.support import SHARED, elmwave, needs_shared, rewrite_table, series_dataset, table, toy_people


def study_of(toy, **options):
    settings = GroupSettings(bids_dir=toy.bids, output_dir=toy.out, **options)
    design = design_study(include(settings), settings)
    return design.study, design.inclusion.table().to_dict("records")


def relabel(toy, labels, column="diagnosis"):
    rewrite_table(toy.bids / "participants.tsv", lambda people: people.__setitem__(column, np.resize(labels, 24)))


def test_any_spelling_of_people_diagnoses_and_sex_gives_the_clean_cohort(toy):
    clean, people = study_of(toy)[0].cohort, table(toy.bids / "participants.tsv")
    people["diagnosis"] = np.resize(["ad", "CN", " Ad", "nc", "Alzheimer's", "Control", "AD", "hc"], 24)
    people["participant_id"] = [f"SUB-{n:03d}" if n % 3 == 0 else f"{n:03d}" if n % 3 == 1 else n for n in range(1, 25)]
    people["sex"] = np.resize(["female", "f", "Male", "m"], 24)
    people.columns = ["Subject ID", "Group", "AGE", "Gender"]
    people[::-1].to_excel(toy.bids / "people.xlsx", index=False, startrow=2)
    cohort = study_of(toy, participants_file=[toy.bids / "people.xlsx"])[0].cohort
    np.testing.assert_equal([cohort.people, cohort.diagnoses], [clean.people, clean.diagnoses])
    assert cohort.covariates.equals(clean.covariates)


@pytest.mark.parametrize(
    ("labels", "column", "cause"),
    [
        (["1", "2"], "diagnosis", "meaning is unclear.*--contrast PATIENTS:CONTROLS"),
        (["A", "C", "F"], "diagnosis", "meaning is unclear.*--contrast PATIENTS:CONTROLS"),
        (["AD", "HC"] * 11 + ["AD", "contrl"], "diagnosis", "line 25.*misspelling of HC.*--contrast"),
        (["MCI", "HC"] * 11 + ["MIC", "HC"], "diagnosis", "misspelling of MCI"),
        (["HC", "AD"], "group", "diagnosis, group. Name one with --label-column"),
    ],
)
def test_unclear_diagnoses_name_the_option_that_settles_them(toy, labels, column, cause):
    relabel(toy, labels, column)
    with pytest.raises(DataError, match=cause):
        study_of(toy)


def test_one_person_with_two_diagnoses_is_refused_and_a_repeated_row_is_not(toy):
    path = toy.bids / "participants.tsv"
    path.write_text(path.read_text() + path.read_text().splitlines()[1] + "\n")
    assert len(study_of(toy)[0].cohort.people) == 24
    path.write_text(path.read_text() + "001\tHC\n")
    with pytest.raises(DataError, match=r"two diagnoses \(sub-001\).*line 2.*line 27"):
        study_of(toy)


def test_default_contrasts_put_the_more_impaired_first_and_labels_can_be_merged(toy):
    relabel(toy, ["CN", "EMCI", "LMCI", "AD"])
    names = [analysis.contrast.name for analysis in study_of(toy)[0].analyses]
    assert names == ["AD:LMCI", "AD:EMCI", "AD:HC", "LMCI:EMCI", "LMCI:HC", "EMCI:HC"]
    study, exclusions = study_of(toy, contrast=("emci+LMCI:CN",))
    assert study.analyses[0].y.tolist() == [0, 1, 1] * 6
    assert [row["reason"] for row in exclusions] == ["The diagnosis AD is in no contrast."] * 6


def test_everyone_left_out_has_a_reason_and_a_copied_scan_counts_once(toy):
    relabel(toy, ["n/a"] + ["HC", "AD"] * 12)
    shutil.rmtree(toy.out / "sub-002")
    shutil.copy(next(toy.bids.glob("sub-003/func/*")), next(toy.bids.glob("sub-005/func/*")))
    assert elmwave(toy.bids, toy.out, "participant", "--participant-label", "005") == 0
    study, exclusions = study_of(toy)
    reasons = {row["participant_id"]: row["reason"] for row in exclusions}
    assert len(study.cohort.people) + len(reasons) == 24
    assert "diagnosis" in reasons["sub-001"] and "no result" in reasons["sub-002"] and "sub-003" in reasons["sub-005"]


@needs_shared
def test_a_real_dementia_table_works_with_a_contrast(tmp_path):
    path = SHARED / "participants-ds004504.tsv"
    bids, out = series_dataset(tmp_path / "bids", toy_people(88)), tmp_path / "out"
    assert elmwave(bids, out, "participant") == 0
    assert elmwave(bids, out, "group", "--participants-file", path) == 65
    assert elmwave(bids, out, "group", "--participants-file", path, "--contrast", "A:C", "--repeats", "1") == 0
    assert table(out / "group/main/results.tsv").n.tolist() == [36 + 29] * 5
    assert len(table(out / "group/main/exclusions.tsv")) == 23
    assert set(table(out / "group/main/demographics.tsv").variable) == {"age", "sex", "volumes_kept", "MMSE"}


@pytest.fixture
def person(tmp_path):
    """Includes one person, given their fMRI sessions, grey-matter maps (session: visits) and tables."""

    def enrolled(fmri, maps=(), own="diagnosis\nMCI", visits="", **options):
        bids, out = tmp_path / "bids", tmp_path / "out"
        (bids / "sub-1").mkdir(parents=True, exist_ok=True)
        (bids / "participants.tsv").write_text("participant_id\t" + own.replace("\n", "\n1\t"))
        if visits:
            (bids / "sub-1/sub-1_sessions.tsv").write_text(visits.replace(" ", "\t").replace(";", "\n"))
        places = [(s, "func", []) for s in fmri] + [(s, "anat", merged) for s, merged in dict(maps).items()]
        for session, datatype, merged in places:
            feature = {"file": "table.tsv", "regions": [], "settings": {}}
            record = records.Record({}, features={datatype: feature}, visits=merged)
            storage.store(records.ScanKey("1", session, datatype).folder(out), record, {"table.tsv": b""}, "")
        inclusion = include(GroupSettings(bids_dir=bids, output_dir=out, **options))
        (included,) = inclusion.people
        return SimpleNamespace(**vars(included), lacks=inclusion.reasons_of("1"))

    return enrolled


@pytest.mark.parametrize(
    ("fmri", "visits", "expected"),
    [
        (["M108", "M12"], "", ("M12", "MCI")),
        (["bl", "m06"], "", ("bl", "MCI")),
        (["M108", "M12"], "session_id diagnosis;ses-M12 CN;ses-M108 AD", ("M12", "HC")),
        (["M108", "M00"], "session_id diagnosis;ses-M00 n/a;ses-M108 MCI", ("M00", "MCI")),
        (["M108", "M12"], "session_id diagnosis;ses-M00 CN;ses-M12 n/a;ses-M108 AD", ("M108", "AD")),
        (["1", "2"], "session_id acq_time;ses-1 2021-03-04T09:00:00;ses-2 2020-05-06T09:00:00", ("2", "MCI")),
        (["a", "b"], "session_id acq_time;a 01/03/2020;b 25/02/2020", ("b", "MCI")),
        (["a", "b"], "session_id acq_time;a 01.03.2020;b 02.02.2020", ("b", "MCI")),
    ],
)
def test_the_earliest_usable_visit_comes_with_its_own_diagnosis(person, fmri, visits, expected):
    entry = person(fmri, visits=visits)
    assert (entry.session, entry.diagnosis) == expected


def test_visits_that_cannot_be_ordered_are_put_to_the_user(person):
    with pytest.raises(UsageError, match="post, pre. Choose with --session-label"):
        person(["pre", "post"])
    assert person([], session_label=("pre",)).session == "pre"
    with pytest.raises(DataError, match="day or the month"):
        person([], visits="session_id acq_time;pre 01/03/2020;post 02/02/2020")


def test_a_baseline_column_labels_only_the_baseline(person):
    with pytest.raises(DataError, match="a diagnosis"):
        person(["M024"], own="diagnosis_bl\nMCI")
    assert person(["M000"], own="diagnosis_bl\nMCI").session == "M000"


@pytest.mark.parametrize(
    ("maps", "visits", "cause"),
    [
        ({"": ["1", "2"]}, "session_id diagnosis;1 MCI;2 AD", "diagnoses differ"),
        ({"": ["1", "2"]}, "session_id acq_time;1 2020-01-01;2 2020-07-01", "182 days"),
        ({"2": ["2"]}, "session_id acq_time;1 2020-01-01;2 2021-01-01", "366 days"),
        ({"": ["1", "2"]}, "session_id acq_time;1 2020-01-01;2 2020-06-01", None),
        ({"anat": ["anat"]}, "", None),
    ],
)
def test_a_map_from_other_times_is_left_out_with_the_remedy(person, maps, visits, cause):
    entry = person(["1"], maps, visits=visits)
    assert entry.session == "1" and (GREY_MATTER in entry.scans) == (cause is None)
    assert cause is None or all(words in entry.lacks[GREY_MATTER] for words in (cause, "sessionwise"))


def test_later_fmri_is_not_paired_with_baseline_anatomy(person):
    entry = person(["M024"], {"M000": ["M000"], "M024": ["M024"]})
    assert (entry.session, list(entry.scans)) == ("M000", [GREY_MATTER])


def test_a_saved_model_is_applied_at_a_labelled_visit_if_there_is_one(person, tmp_path):
    maps, visits = {"M000": ["M000"], "M012": ["M012"]}, "session_id diagnosis;M000 n/a;M012 HC"
    entry = person(["M000", "M012"], maps, own="age\n70", visits=visits, model=tmp_path)
    assert (entry.session, entry.diagnosis) == ("M012", "HC")
    assert [scan.session for scan in entry.scans.values()] == ["M012", "M012"]


def test_a_file_of_labels_keeps_the_datasets_covariates_and_names_who_it_lacks(toy):
    table(toy.bids / "participants.tsv")[2:].assign(group=["HC", "AD"] * 11)[["participant_id", "group"]].to_csv(
        toy.bids / "l.csv"
    )
    study, exclusions = study_of(toy, participants_file=[toy.bids / "l.csv"])
    assert study.cohort.diagnoses[0] == "HC" and set(study.cohort.covariates) == {"age", "sex", "volumes_kept"}
    assert ["--participants-file" in row["reason"] for row in exclusions] == [True, True]


def test_the_users_own_row_for_a_visit_wins(person, tmp_path):
    (tmp_path / "mine.csv").write_text("PTID,VISCODE,DX\n1,bl,CN\n")
    assert (
        person(["M000"], visits="session_id diagnosis;M000 AD", participants_file=[tmp_path / "mine.csv"]).diagnosis
        == "HC"
    )


@pytest.mark.parametrize(
    ("session", "own", "visits"),
    [
        ("d2430", "diagnosis_bl\nMCI", ""),
        ("M000", "diagnosis_bl\nLMCI", "session_id diagnosis;M000 n/a;M012 MCI"),
        ("M000", "diagnosis\nAD", "session_id diagnosis;M000 n/a;M012 CN;M024 AD"),
    ],
)
def test_a_diagnosis_from_another_time_or_vocabulary_labels_no_scan(person, session, own, visits):
    with pytest.raises(DataError, match="a diagnosis"):
        person([session], own=own, visits=visits)


def test_only_a_disagreement_at_the_chosen_visit_is_reported(toy):
    def notes(first, second):
        (toy.bids / "sub-001/sub-001_sessions.tsv").write_text(f"session_id\tdiagnosis\n1\t{first}\n2\t{second}\n")
        settings = GroupSettings(bids_dir=toy.bids, output_dir=toy.out)
        return design_study(include(settings), settings)[1]

    for session in "12":
        shutil.copytree(toy.out / "sub-001/func", toy.out / f"sub-001/ses-{session}/func")
    shutil.rmtree(toy.out / "sub-001/func")
    assert notes("AD", "HC") == []
    assert "disagree on the diagnosis of 1" in notes("HC", "AD")[0]


def describe(toy, levels):
    relabel(toy, list(levels))
    (toy.bids / "participants.json").write_text(json.dumps({"diagnosis": {"Levels": levels}}))


@pytest.mark.parametrize(
    ("levels", "name", "y"),
    [
        ({"1": "healthy control", "2": "Alzheimer's disease"}, "AD:HC", [0, 1]),
        (
            {"A": {"Description": "Patients with mild cognitive impairment (MCI)"}, "B": "Healthy Group"},
            "MCI:HC",
            [1, 0],
        ),
        ({"0": "patient", "1": "control"}, "PATIENT:HC", [1, 0]),
    ],
)
def test_the_sidecars_levels_give_codes_their_meaning(toy, levels, name, y):
    describe(toy, levels)
    (analysis,) = study_of(toy)[0].analyses
    assert (analysis.contrast.name, analysis.y.tolist()) == (name, y * 12)


@pytest.mark.parametrize("contrast", ["2:1", "AD:HC", "2:CN"])
def test_a_contrast_may_name_codes_or_their_meanings(toy, contrast):
    describe(toy, {"1": "healthy control", "2": "Alzheimer's disease"})
    assert study_of(toy, contrast=(contrast,))[0].analyses[0].y.tolist() == [0, 1] * 12


@pytest.mark.parametrize(
    ("levels", "hint"),
    [
        ({"1": "control", "2": "Lewy body disease"}, "2 = 'Lewy body disease'.*--contrast 2:HC"),
        ({"1": "no dementia", "2": "Alzheimer's disease"}, "--contrast PATIENTS:CONTROLS"),
        ({"1": "older controls", "2": "control"}, "--contrast PATIENTS:CONTROLS"),
    ],
)
def test_a_hint_gives_an_order_only_where_it_is_sure(toy, levels, hint):
    describe(toy, levels)
    with pytest.raises(DataError, match=hint):
        study_of(toy)


@pytest.mark.parametrize("sizes", [["985", "1.564"], ["0,985", "1,564"], ["985.000", "1.564.000"]])
def test_head_sizes_in_a_table_with_decimal_commas_end_as_millilitres(toy, sizes):
    relabel(toy, ["70,5", "71,5", "68"], "age")
    relabel(toy, sizes, "ICV")
    np.testing.assert_allclose(study_of(toy)[0].cohort.covariates["head_size"], [985, 1564] * 12)
