"""Tables of measures at the group level. All but OASIS-1 are simulated."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.phenotypes.measure_columns import hippocampus_columns, reason_by_name
from bidsapp.readers.map_labels import person_and_visit
from bidsapp.settings import GroupSettings
from tests.support import SHARED, elmwave, needs_shared, table, toy_people

QUICK = ["--repeats", "1"]
REGIONS = ["Left-Hippocampus", "Right-Hippocampus", *(f"Region-{letter}" for letter in "ABCDEFGHIJKLMNOPQRST")]


def save(frame, path):
    frame.to_csv(path, sep="\t", index=False, na_rep="n/a")
    return path


def tables(folder, n=60, seed=0):
    """Patients have smaller hippocampi and a larger Region-A."""
    rng = np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    people = toy_people(n, seed=seed).drop(columns="coupling").assign(ICV=rng.normal(1500, 140, n).round(1))
    is_patient = (people.diagnosis == "AD").to_numpy()
    shares = rng.lognormal(0, 0.08, (n, len(REGIONS)))
    shares[:, :3] *= np.where(is_patient[:, None], [0.94, 0.94, 1.2], 1)
    volumes = pd.DataFrame((2.5 * shares * people.ICV.to_numpy()[:, None]).round(1), columns=REGIONS)
    volumes.insert(0, "participant_id", people.participant_id)
    save(people, folder / "participants.tsv")
    path = save(volumes, folder / "aseg.tsv")
    return SimpleNamespace(bids=folder, out=folder / "out", people=people, volumes=volumes, path=path)


@pytest.fixture
def study(tmp_path):
    return tables(tmp_path / "study")


def designed(study, *paths, **options):
    settings = GroupSettings(bids_dir=study.bids, output_dir=study.out, measures=paths or (study.path,), **options)
    return design_study(include(settings), settings)


def test_tables_alone_give_a_result_a_baseline_and_a_model_for_each(study, tmp_path, capsys):
    pet = pd.DataFrame(np.random.default_rng(1).normal(1.2, 0.1, (60, 2)), columns=REGIONS[:2])
    pet_path = save(pet.assign(PTID=study.people.participant_id)[:30], study.bids / "uptake.tsv")
    assert elmwave(study.bids, study.out, "group", "--measures", pet_path, study.path, *QUICK) == 0
    log, folder = capsys.readouterr().err, study.out / "group/main"
    results = table(folder / "results.tsv").set_index(["features", "classifier"])
    assert results.blocks["fused", "ridge"] == "table:aseg hippocampus:table:aseg"
    assert results.n["table:uptake", "ridge"] == 30 and "table:uptake was left out of the primary" in log
    assert table(folder / "blocks.tsv").weight.sum() == pytest.approx(1)

    # The baseline is the plain ratio, on the primary's folds.
    ratio = (study.volumes[REGIONS[:2]].sum(axis=1) / study.people.ICV).set_axis(study.people.participant_id)
    folds = table(folder / "predictions.tsv").query("features == 'hippocampus'").groupby("fold")
    expected = np.mean([roc_auc_score(fold.label == "AD", -ratio[fold.participant_id]) for _, fold in folds])
    assert results.auc["hippocampus", "ridge"] == pytest.approx(expected)
    difference = results.auc["fused", "ridge"] - expected
    assert difference > 0.05 and f"paired difference {difference:+.2f}" in log
    assert f"paired difference {difference:+.2f}" in (folder / "report.html").read_text()

    # Another study names its file otherwise, and has its columns in another order.
    new = tables(tmp_path / "new", 40, seed=5)
    renamed = save(new.volumes.iloc[:, ::-1].assign(extra=1.5), new.bids / "site two.tsv")
    apply = [new.bids, new.out, "group", "--model", folder, "--permutations", 39, "--measures"]
    assert elmwave(*apply, renamed) == 0
    applied = table(new.out / "group/main/results.tsv").set_index("features").auc
    ratio = new.volumes[REGIONS[:2]].sum(axis=1) / new.people.ICV
    assert applied["fused"] > applied["hippocampus"]
    assert applied["hippocampus"] == pytest.approx(roc_auc_score(new.people.diagnosis == "AD", -ratio))

    capsys.readouterr()
    assert elmwave(*apply, save(new.volumes.drop(columns="Region-C"), new.path)) == 65
    assert "lacks 1 of the 22 columns" in capsys.readouterr().err
    assert elmwave(*apply, save(new.volumes.assign(**new.volumes[REGIONS] / 1000), new.path)) == 65
    assert "same unit" in capsys.readouterr().err
    save(new.people.drop(columns="ICV"), new.bids / "participants.tsv")
    assert elmwave(*apply, renamed) == 65
    assert "Add an ICV column" in capsys.readouterr().err


def test_nothing_but_measures_becomes_a_feature_and_one_spreadsheet_is_enough(study):
    rng, is_patient = np.random.default_rng(0), study.people.diagnosis == "AD"
    others = {
        "RID": rng.permutation(5000)[:60],
        "MMSE_total": 29 - 6 * is_patient + rng.random(60),
        "flag": is_patient * 1,
        "serial": np.argsort(np.argsort(is_patient, kind="stable")) + 100,
        "APOE4": rng.random(60),
        "EXAMDATE": "2020-01-01",
        "comment": "fine",
        "blank": np.nan,
        "zero": 0,
        "seldom": np.where(np.arange(60) < 10, rng.random(60), np.nan),
        **dict.fromkeys(["ADNI_EF", "TOTSCORE", "time_to_AD", "imageid", "PTDOBYY", "ABETA"], rng.random(60)),
        "acquired": 20100101 + 10000 * rng.integers(9, size=60) + rng.integers(28, size=60),
        "income": rng.random(60),
    }
    sheet = study.people.merge(study.volumes).assign(**others)
    sheet.loc[3, "Region-B"], sheet.loc[4, "Region-B"], sheet.loc[5, REGIONS[1:]] = np.nan, -4, np.nan
    (study.bids / "participants.tsv").unlink()
    design = designed(study, save(sheet, study.bids / "all.tsv"), confounds=("income",))
    block = design.study.cohort.blocks["table:all"]
    assert block.regions == tuple(REGIONS) and np.isnan(block.values[:, 3, 0]).sum() == 2
    assert set(design.inclusion.measures.query("not used").column) == {*study.people, *others}
    assert {"age", "sex", "head_size"} <= set(design.study.cohort.covariates)
    assert design.inclusion.table().reason.tolist() == ["all.tsv has only 1 of its 22 measures."]


def test_freesurfers_own_table_with_visits_gives_each_persons_first(study):
    labels = study.people.participant_id
    first = study.volumes.assign(participant_id="/fs/" + labels + "_ses-M000/", eTIV=1000 * study.people.ICV)
    later = first.assign(participant_id=labels + "_ses-M024", **first[REGIONS] * 0.9)
    clean = designed(study).study.cohort.blocks
    save(study.people.drop(columns="ICV"), study.bids / "participants.tsv")
    save(pd.concat([later, first]).rename(columns={"participant_id": "Measure:volume"}), study.path)
    cohort = designed(study).study.cohort
    assert set(cohort.sessions) == {"M000"}
    for name, block in clean.items():
        np.testing.assert_allclose(cohort.blocks[name].values, block.values, rtol=1e-6)


def test_a_longitudinal_row_knows_the_later_visits_and_is_not_used(study):
    labels = study.people.participant_id
    rows = [study.volumes.assign(participant_id=labels + f"_ses-{at}.long." + labels) for at in ("M000", "M024")]
    save(pd.concat(rows), study.path)
    with pytest.raises(Exception, match="merged across visits M000, M024"):
        designed(study)


@pytest.mark.parametrize("columns", [{"EXAMDATE": "2012-01-15"}, {"VISCODE": "v21", "VISCODE2": "m24"}])
def test_a_row_from_years_later_does_not_join_the_first_visit(study, columns):
    save(study.volumes.assign(session_id="M000", acq_time="2010-01-15"), study.path)
    later = save(study.volumes.assign(**study.volumes[REGIONS] * 0.5, **columns), study.bids / "later.tsv")
    design = designed(study, study.path, later)
    assert "table:later" not in design.study.cohort.blocks
    assert "Nobody's table:later could be used" in design.notes[0] and "days from the labelled visit" in design.notes[0]


def test_a_column_that_gives_the_answer_away_is_pointed_out(study):
    unknown_score = np.random.default_rng(0).normal(size=60) + 6 * (study.people.diagnosis == "AD")
    save(study.volumes.assign(xyz=unknown_score), study.path)
    assert "In table:aseg, xyz alone tells AD:HC apart" in designed(study).notes[-1]


def test_one_person_under_two_labels_counts_once(study):
    study.volumes.loc[7, REGIONS] = study.volumes.loc[2, REGIONS]
    save(study.volumes, study.path)
    assert designed(study).inclusion.table().participant_id.tolist() == ["sub-008"]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (lambda rows: pd.concat([rows, rows[:1].assign(**{"Region-A": 1.0})]), 65, "two different rows for sub-001"),
        (lambda rows: rows.astype(object).replace({rows["Region-A"][4]: "failed"}), 65, "line 6, column Region-A"),
        (lambda rows: rows.drop(columns="participant_id"), 65, "no header row with a column named"),
        (lambda rows: rows[["participant_id"]].assign(age=70), 65, "no column of measures"),
        (lambda rows: rows.assign(participant_id="x" + rows.participant_id.str[4:] + "y"), 65, "Nobody"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused_with_the_cause(study, capsys, change, status, message):
    assert elmwave(study.bids, study.out, "group", "--measures", save(change(study.volumes), study.path)) == status
    assert message in capsys.readouterr().err


def test_volumes_that_only_follow_head_size_predict_nothing(tmp_path):
    study = tables(tmp_path, 200)
    rng = np.random.default_rng(3)
    heads = rng.normal(1500, 100, 200) + 150 * (study.people.diagnosis == "AD")
    save(study.people.assign(ICV=heads), tmp_path / "participants.tsv")
    volumes = heads.to_numpy()[:, None] * rng.lognormal(1, 0.05, (200, len(REGIONS)))
    assert roc_auc_score(study.people.diagnosis == "AD", volumes.sum(axis=1)) > 0.8
    save(study.volumes.assign(**dict(zip(REGIONS, volumes.T))), study.path)
    assert elmwave(tmp_path, study.out, "group", "--measures", study.path, *QUICK) == 0
    assert table(study.out / "group/main/results.tsv").auc[0] < 0.6


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Left-Hippocampus Right-Hippocampus lh_parahippocampal_volume", "Left-Hippocampus Right-Hippocampus"),
        ("Hippocampus_R Hippocampus_L ParaHippocampal_L", "Hippocampus_L Hippocampus_R"),
        ("lHip rHip lAmy", "lHip rHip"),
        ("Ventricles Hippocampus", "Hippocampus"),
        ("ST88SV ST29SV", "ST29SV ST88SV"),
        ("lh.Whole_hippocampus rh.Whole_hippocampus lh.Hippocampal_tail", "lh.Whole_hippocampus rh.Whole_hippocampus"),
        ("hippocampus_volume_mm3", "hippocampus_volume_mm3"),
        ("left.parahippocampal Hippocampus_SUVR", ""),
    ],
)
def test_the_hippocampus_is_found_by_its_usual_names(names, expected):
    assert hippocampus_columns(names.split()) == expected.split()


@needs_shared
def test_no_real_regions_name_is_taken_for_something_else():
    from bidsapp.atlases.builtin import aal_labels, built_in

    names = [*aal_labels()[0], *built_in("Combined164").regions]
    for name in ("volumes", "thickness"):
        names += table(SHARED / f"oasis1/{name}.tsv").columns[1:].tolist()
    assert [name for name in names if reason_by_name(name)] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("/data/fs/sub-01_ses-M0/", ("01", "M0")),
        ("sub-01_T1w", ("01", "")),
        ("sub-AD_01_ses-1", ("AD01", "1")),
        ("bert", ("bert", "")),
        ("002_S_0295_m06", ("002S0295", "m06")),
        ("OAS1_0001_MR1", ("OAS10001", "MR1")),
        ("OAS30001_Freesurfer53_d0129", ("OAS30001", "d0129")),
    ],
)
def test_a_subjects_name_gives_the_person_and_the_visit(name, expected):
    assert person_and_visit(name) == expected


@needs_shared
def test_on_oasis_the_primary_beats_the_hippocampus(tmp_path):
    oasis = SHARED / "oasis1"
    measures = ["--measures", oasis / "volumes.tsv", oasis / "thickness.tsv"]
    assert elmwave(oasis, tmp_path, "group", *measures) == 0
    results = table(tmp_path / "group/main/results.tsv").query("classifier == 'ridge'").set_index("features")
    assert results.n["fused"] == 188 and results.auc["fused"] >= 0.85 and results.verdict["fused"] == "evidence"
    assert results.auc["hippocampus"] == pytest.approx(0.79, abs=0.01)
    assert results.auc["fused"] > table(tmp_path / "group/main/blocks.tsv").auc.max() - 0.01
