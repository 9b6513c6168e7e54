"""Saved models."""

import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bidsapp.config_file import read_config
from bidsapp.evaluation.fold_features import Fold
from bidsapp.evaluation.training import Trainer
from bidsapp.group import run as group
from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.io.model_store import read_model
from bidsapp.registry import CLASSIFIERS
from bidsapp.settings import GroupSettings
from tests.conftest import copied
from tests.support import QUICK, SHARED, elmwave, needs_shared, one, rewrite_table, series_dataset, table, toy_people


def scores_without_saving(settings, trained):
    """The primary pipeline fitted in memory on the `trained` labels, and its scores for everyone else."""
    study = design_study(include(settings), settings)[0]
    (analysis,), training = study.analyses, np.isin(study.cohort.people, trained)
    primary, fold = analysis.pipelines[0], Fold(study.cohort, study.harmonize, study.confounds)
    view = fold.features(primary.blocks, np.flatnonzero(training), np.flatnonzero(~training))
    fit = Trainer(view, analysis.y[training], 2, study.config, 0).fit(primary.selector, primary.classifier)
    return fit.scores(view.test)[:, 0]


def train_and_apply(bids, out, trained, others, **options):
    common = {"bids_dir": bids, "output_dir": out}
    group.run(GroupSettings(**common, **options, participant_label=trained, repeats=1, permutations=0))
    group.run(GroupSettings(**common, participant_label=others, model=out / "group/main/model", name="new"))
    predictions = table(out / "group/new/predictions.tsv")
    np.testing.assert_allclose(
        predictions.score, scores_without_saving(GroupSettings(**common, **options), trained), atol=1e-8
    )
    return predictions, table(out / "group/new/results.tsv").iloc[0]


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_every_classifier_gives_the_same_scores_after_saving_and_loading(toy, classifier):
    rewrite_table(
        toy.bids / "participants.tsv", lambda people: people.insert(1, "site", np.repeat([*"abc"], [10, 10, 4]))
    )
    (toy.bids / "c.toml").write_text("[wnn]\ngenerations = 3\nepochs = 3\n[elm]\nhidden_nodes = 20")
    labels = tuple(f"{n:03d}" for n in range(1, 25))
    options = {"classifiers": (classifier,), "selectors": ("none" if classifier == "ridge" else "dp",)}
    options |= {"harmonize": True, "confounds": ("age", "sex"), "config": read_config(toy.bids / "c.toml")}
    predictions, result = train_and_apply(toy.bids, toy.out, labels[:20], labels[20:], **options)
    assert result.auc == pytest.approx(roc_auc_score(predictions.label == "AD", predictions.score))


@needs_shared
def test_a_model_from_some_abide_sites_carries_to_others(tmp_path):
    people = table(SHARED / "abide/participants.tsv")
    trained, others = (
        tuple(people.participant_id[people.site.isin(sites)].str[4:])
        for sites in (["UM_1", "UM_2"], ["UCLA_1", "OLIN"])
    )
    assert elmwave(SHARED / "abide", tmp_path, "participant", "--participant-label", *trained, *others) == 0
    (tmp_path / "some.tsv").write_text(
        people[people.participant_id.str[4:].isin(trained + others)].to_csv(sep="\t", index=False)
    )
    _, result = train_and_apply(SHARED / "abide", tmp_path, trained, others, classifiers=("ridge",))
    assert result.external == np.True_ and result.auc > 0.6


@pytest.fixture
def model(toy):
    assert elmwave(toy.bids, toy.out, "group", *QUICK) == 0
    return toy.out / "group/main/model"


@pytest.fixture
def new(tmp_path):
    bids, out = series_dataset(tmp_path / "new", toy_people(30), seed=1), tmp_path / "new-out"
    assert elmwave(bids, out, "participant") == 0
    return bids, out


def test_a_new_cohort_labelled_or_not(model, new):
    assert elmwave(*new, "group", "--model", model) == 0
    result, labelled = table(new[1] / "group/main/results.tsv").iloc[0], table(new[1] / "group/main/predictions.tsv")
    assert result.auc > 0.9 and result.brier < 0.1
    (new[0] / "participants.tsv").unlink()
    assert elmwave(*new, "group", "--model", model, "--name", "blind") == 0
    blind = table(new[1] / "group/blind/predictions.tsv")
    assert blind.probability.equals(labelled.probability) and blind.label.isna().all()
    assert table(new[1] / "group/blind/results.tsv").empty


def test_training_data_under_a_new_name_are_not_external_validation(toy, model, new):
    shutil.copy(one(toy.bids / "sub-003", "*.tsv"), one(new[0] / "sub-011", "*.tsv"))
    assert elmwave(*new, "participant") == elmwave(*new, "group", "--model", model) == 0
    result = table(new[1] / "group/main/results.tsv").iloc[0]
    assert not result.external and result.n == 29
    assert table(new[1] / "group/main/predictions.tsv").query("in_training").participant_id.tolist() == ["sub-011"]
    assert "This is not external validation" in (new[1] / "group/main/report.html").read_text()
    assert elmwave(toy.bids, toy.out, "group", "--model", model, "--name", "self") == 0
    assert table(toy.out / "group/self/results.tsv").empty
    assert elmwave(toy.bids, toy.out, "group", "--model", model, "--overwrite") == 64


def test_a_model_holds_no_identifier_and_nothing_with_a_row_a_person(model):
    assert "sub-" not in (model / "model.json").read_text()
    with np.load(model / "arrays.npz", allow_pickle=False) as arrays:
        assert not any(24 in array.shape for array in arrays.values())
    assert read_model(model)["contrasts"][0]["fitted"]["coef_"].shape == (1, 4 * 45 + 50)


def test_other_settings_and_other_atlases_are_refused(model, new, capsys):
    (new[0] / "c.toml").write_text("[node2vec]\nq = 1")
    assert elmwave(*new, "participant", "--config", new[0] / "c.toml") == 0
    assert elmwave(*new, "group", "--model", model) == 65
    assert "q (1.0 against 1.6)" in capsys.readouterr().err
    series_dataset(new[0], toy_people(30), names=list("abcdefghij"))
    assert elmwave(*new, "participant") == 0
    assert elmwave(*new, "group", "--model", model) == 65
    assert "the atlas's regions" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("arrays.npz", lambda content: content[:-40], "Copy the whole model folder again"),
        ("arrays.npz", lambda content: content[:900] + b"?" + content[901:], "checksum"),
        ("model.json", lambda content: content[:-9], "not valid JSON"),
        ("model.json", lambda content: content.replace(b'"AD"', b'"HC"', 1), "checksum"),
        ("model.json", lambda content: json.dumps(json.loads(content) | {"FormatVersion": 4}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(toy, model, capsys, name, damage, message):
    (model / name).write_bytes(damage((model / name).read_bytes()))
    assert elmwave(toy.bids, toy.out, "group", "--model", model, "--name", "x") == 65
    error = capsys.readouterr().err
    assert message in error and name in error


def test_whoever_is_predicted_but_not_scored_has_a_reason(model, new):
    rewrite_table(
        new[0] / "participants.tsv", lambda people: people.loc.__setitem__((slice(0, 1), "diagnosis"), ["FTD", None])
    )
    assert elmwave(*new, "group", "--model", model) == 0
    assert table(new[1] / "group/main/exclusions.tsv").scope.tolist() == ["scores"] * 2
    assert len(table(new[1] / "group/main/predictions.tsv")) == 30


def test_a_cohort_with_only_anatomy_is_scored_by_the_model_of_that_modality(demo, tmp_path, capsys):
    study, model = copied(demo, tmp_path), demo.out / "group/main/model"
    assert (
        elmwave(study.bids, study.out, "group", "--model", model, "--name", "named", "--features", "grey-matter") == 0
    )
    for folder in study.out.glob("sub-*/func"):
        shutil.rmtree(folder)
    assert elmwave(study.bids, study.out, "group", "--model", model, "--name", "t1") == 0
    assert "the saved model of grey-matter alone was applied, as 0 of 32 people" in capsys.readouterr().err
    named, found = (table(study.out / f"group/{name}/predictions.tsv") for name in ("named", "t1"))
    assert found.equals(named) and set(found.features) == {"grey-matter"} and found.in_training.all()
    assert (found.label == found.predicted).mean() > 0.8
