"""FreeSurfer's and FastSurfer's subjects. Their statistics are simulated, unless a test takes the real ones."""

import json

import numpy as np
import pytest

from bidsapp.readers.freesurfer_stats import _DKT, _STRUCTURES
from tests.support import SHARED, elmwave, needs_shared, one, table, toy_people


def write_subject(folder, seed=0, hippocampus=4000, version="7.3.2", aseg="aseg.stats", cortex="aparc.stats"):
    rng = np.random.default_rng(seed)
    (folder / "stats").mkdir(parents=True)
    head = rng.normal(1.5e6, 1e5)
    lines = [
        f"# cvs_version {version}",
        f"# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated Total Intracranial Volume, {head:.6f}, mm^3",
        f"# NRows {len(_STRUCTURES)}",
        "# ColHeaders  Index SegId NVoxels Volume_mm3 StructName normMean",
    ]
    for index, name in enumerate(_STRUCTURES, 1):
        volume = (hippocampus if "Hippocampus" in name else 2000) * rng.lognormal(0, 0.06) * head / 1.5e6
        lines.append(f"{index:3d} {index} 1 {volume:10.1f}  {name} 80.0")
    (folder / "stats" / aseg).write_text("\n".join(lines) + "\n")
    for side in ("lh", "rh") if cortex else ():
        parcels = _DKT if "DKT" in cortex else ("bankssts", "frontalpole", "temporalpole", *_DKT)
        rows = [f"{name} 100 {rng.normal(2.5, 0.2):.3f} 0.5" for name in parcels]
        text = "\n".join(["# ColHeaders StructName NumVert ThickAvg ThickStd", *rows])
        (folder / "stats" / f"{side}.{cortex}").write_text(text + "\n")
    return head / 1000


def rows_of(path):
    return np.array([line.split() for line in path.read_text().splitlines() if not line.startswith("#")])


@needs_shared
def test_the_real_files_give_their_printed_values(tmp_path):
    assert elmwave(SHARED / "freesurfer", tmp_path, "participant") == 0
    stats = SHARED / "freesurfer/sub-0001/stats"
    volumes, thickness = (table(one(tmp_path, f"*{name}_freesurfer.tsv")).iloc[0] for name in ("aseg", "thickness"))
    printed = rows_of(stats / "aseg.stats")
    assert len(printed) == 45
    for name, volume in printed[:, [4, 3]]:
        assert volumes[name.removesuffix("-Proper")] == float(volume)
    assert len(thickness) == 68
    for side in ("lh", "rh"):
        for name, millimetres in rows_of(stats / f"{side}.aparc.stats")[:, [0, 4]]:
            assert thickness[f"{side}_{name}_thickness"] == float(millimetres)
    assert json.loads(one(tmp_path, "*aseg*.json").read_text())["IntracranialVolume"] == pytest.approx(1560.838764)


def test_a_folder_of_subjects_alone_goes_through_both_levels(tmp_path, capsys):
    people, subjects, out = toy_people(30).drop(columns="coupling"), tmp_path / "subjects", tmp_path / "out"
    people["participant_id"] = [f"002_S_{number:04d}" for number in range(30)]
    heads = []
    for number, (name, diagnosis) in enumerate(zip(people.participant_id, people.diagnosis)):
        version = "7.3.2" if number else "8.0.0"
        heads.append(write_subject(subjects / f"{name}_bl", number, 3400 if diagnosis == "AD" else 4000, version))
    write_subject(subjects / "002_S_0001_m24", 98)
    write_subject(subjects / "002_S_0001_bl.long.002_S_0001", 99)
    write_subject(subjects / "fsaverage")
    people.to_csv(subjects / "participants.tsv", sep="\t", index=False)
    assert elmwave(subjects, out, "participant") == 0
    assert len(list(out.glob("sub-*.html"))) == 30
    assert elmwave(subjects, out, "group", "--repeats", 1) == 0
    results = table(out / "group/main/results.tsv").query("classifier == 'ridge'").set_index("features")
    assert results.blocks["fused"] == "freesurfer:aseg freesurfer:thickness hippocampus:freesurfer:aseg"
    assert results.auc["hippocampus"] > 0.9 and results.adjusted_for["fused"] == "age sex head_size"
    assert set(table(out / "group/main/predictions.tsv").session_id) == {"ses-bl"}
    (excluded,) = table(out / "group/main/exclusions.tsv").itertuples()
    assert (
        excluded.participant_id == "sub-002S0000" and "FreeSurfer 8, and most people by FreeSurfer 7" in excluded.reason
    )


@pytest.mark.parametrize(
    ("where", "files", "software", "n_thicknesses"),
    [
        ("derivatives/fmriprep/sourcedata/freesurfer", {}, "FreeSurfer 7", 68),
        ("derivatives/fastsurfer", {"cortex": "aparc.DKTatlas.mapped.stats"}, "FastSurfer", 62),
        ("elsewhere", {"aseg": "aseg+DKT.stats", "cortex": None}, "FastSurfer without surfaces", 0),
    ],
)
def test_subjects_are_found_beside_fmriprep_or_where_they_are_said_to_be(tree, where, files, software, n_thicknesses):
    write_subject(tree.bids / where / "sub-001", **files)
    assert tree.run(*(["--freesurfer-dir", tree.bids / where] if where == "elsewhere" else [])) == 0
    assert json.loads(one(tree.out, "*aseg_freesurfer.json").read_text())["Settings"]["Software"] == software
    assert sum(table(path).shape[1] for path in tree.out.rglob("*thickness_freesurfer.tsv")) == n_thicknesses
    assert one(tree.out, "*_volumes.tsv")


@pytest.mark.parametrize(
    ("name", "keep", "status", "message"),
    [
        ("aseg.stats", 0.7, 65, "of its"),
        ("rh.aparc.stats", 0.95, 65, "of its"),
        ("aseg.stats", 0, 0, "no table with a column Volume_mm3"),
        ("aseg.stats", None, 0, "Let recon-all finish"),
    ],
)
def test_a_damaged_or_unfinished_subject_costs_only_itself(tmp_path, capsys, name, keep, status, message):
    for label in "12":
        write_subject(tmp_path / f"fs/sub-{label}")
    path = tmp_path / "fs/sub-1/stats" / name
    if keep is None:
        path.unlink()
    else:
        path.write_text(path.read_text()[: int(keep * path.stat().st_size)])
    assert elmwave(tmp_path / "fs", tmp_path / "out", "participant") == status
    assert message in capsys.readouterr().err
    assert one(tmp_path / "out", "*aseg*.tsv").name.startswith("sub-2")


def test_subjects_named_for_their_visits_are_no_people_of_their_own(tmp_path):
    for name in ("sub-AD_01_ses-M00", "sub-AD_01_ses-M12", "sub-AD_02_ses-M00"):
        write_subject(tmp_path / "fs" / name)
    assert elmwave(tmp_path / "fs", tmp_path / "out", "participant") == 0
    assert sorted(path.name for path in tmp_path.glob("out/*.html")) == ["sub-AD01.html", "sub-AD02.html"]
