"""Whatever a file holds, the readers give a result or one of elmwave's own errors."""

import contextlib
import gzip
import hashlib
import json
import resource
import shutil
import struct
import subprocess
import sys
import zlib

import h5py
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bidsapp.config_file import read_config
from bidsapp.errors import DataError, ElmwaveError
from bidsapp.group.design import design_study
from bidsapp.group.inclusion import include
from bidsapp.io.records import DamagedRecord, read_record
from bidsapp.participant.plan import make_plan, with_filtered_sessions
from bidsapp.settings import GroupSettings, ParticipantSettings
from tests.support import ROOT, elmwave, one

SCALARS = st.none() | st.booleans() | st.integers(-2, 3) | st.floats(allow_nan=False) | st.text("a1*/. ", max_size=3)
WORDS = st.sampled_from(["bold", "t1w", "session", "run", "task", "file", "regions", "settings", "Name"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2))


def mutated(data, tree):
    """`tree` with one value, at any depth, replaced."""
    if isinstance(tree, dict | list) and tree and data.draw(st.integers(0, 3)):
        index = data.draw(st.sampled_from(list(tree) if isinstance(tree, dict) else range(len(tree))))
        tree[index] = mutated(data, tree[index])
        return tree
    return data.draw(VALUES)


@contextlib.contextmanager
def replaced(path, text):
    before = path.read_bytes()
    path.write_text(text)
    try:
        with contextlib.suppress(ElmwaveError):
            yield
    finally:
        path.write_bytes(before)


def design(toy):
    options = GroupSettings(bids_dir=toy.bids, output_dir=toy.out, classifiers=("ridge",))
    return design_study(include(options), options)[0]


def record_without_checksum(path):
    record = json.loads(path.read_text())
    del record["checksum"]
    return record


def with_checksum(record):
    """As text that passes the checksum, which would otherwise keep every change from the reader."""
    if isinstance(record, dict):
        record = record | {"checksum": zlib.crc32(json.dumps(record).encode())}
    return json.dumps(record)


def test_a_harmless_change_with_its_checksum_reaches_the_cohort(toy):
    path = one(toy.out / "sub-001", ".record.json")
    path.write_text(with_checksum(record_without_checksum(path) | {"fingerprints": ["another"]}))
    assert len(design(toy).cohort.people) == 24


@settings(max_examples=200)
@given(st.data())
def test_records(toy, data):
    path = one(toy.out / "sub-001", ".record.json")
    with replaced(path, with_checksum(mutated(data, record_without_checksum(path)))):
        assert len(design(toy).cohort.people) >= 23


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("request", None),
        ("request", {"quality": {"max_mean_fd": "low"}}),
        ("outputs", {"../another.tsv": 1}),
        ("features", {"connectivity": {"file": "absent.tsv", "regions": [], "settings": {}}}),
        ("measures", {"motion": float("inf")}),
        ("exclusions", [1]),
        ("colour", "red"),
    ],
)
def test_a_record_with_a_right_checksum_and_a_wrong_field_is_damaged(toy, field, value):
    path = one(toy.out / "sub-001", ".record.json")
    path.write_text(with_checksum(record_without_checksum(path) | {field: value}))
    with pytest.raises(DamagedRecord, match=f"malformed fields: {field}"):
        read_record(path.parent)


@settings(max_examples=100)
@given(st.data())
def test_participants_tables(toy, data):
    path = toy.bids / "participants.tsv"
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    words = st.sampled_from(["", "n/a", "session_id", "site", "dx", "acq_time", "1e999", "sub-002", "AD", "²", "1/2/3"])
    for row, column, text in data.draw(
        st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), words | st.text(max_size=3)), max_size=4)
    ):
        rows[row][column] = text
    with replaced(path, "\n".join(map("\t".join, rows))):
        assert set(design(toy).analyses[0].y) >= {0, 1}


@settings(max_examples=100)
@given(VALUES, VALUES)
def test_filter_files_and_dataset_descriptions(toy, query, generated_by):
    (toy.bids / "f.json").write_text(json.dumps({"bold": query}))
    options = ParticipantSettings(bids_dir=toy.bids, output_dir=toy.out, bids_filter_file=toy.bids / "f.json")
    with replaced(toy.bids / "dataset_description.json", json.dumps({"GeneratedBy": generated_by})):
        assert len(make_plan(with_filtered_sessions(options)).people) == 24


@given(st.sampled_from(["node2vec]\np", "selection]\nfeature_counts", "wnn]\nwavelet", "elm]\ndepth"]), VALUES)
def test_config_files(tmp_path, start, value):
    (tmp_path / "c.toml").write_text(f"[{start} = {json.dumps(value)}")
    with contextlib.suppress(ElmwaveError):
        config = read_config(tmp_path / "c.toml")
        assert config.node2vec.p > 0 and min(config.selection.feature_counts) > 0


@settings(phases=[Phase.generate])
@given(st.data())
def test_saved_models(tmp_path, capsys, data):
    stored = ROOT / "tests/formats/1"
    out = shutil.copytree(stored / "out", tmp_path / "out", dirs_exist_ok=True)
    model = shutil.copytree(stored / "model", tmp_path / "model", dirs_exist_ok=True)
    description = json.loads((model / "model.json").read_text())
    description["Model"] = mutated(data, description["Model"])
    content = (model / "arrays.npz").read_bytes() + json.dumps(description["Model"]).encode()
    description["SHA256"] = hashlib.sha256(content).hexdigest()
    (model / "model.json").write_text(json.dumps(description))
    assert elmwave(stored, out, "group", "--model", model, "--overwrite") in (0, DataError.status)
    assert "checksum" not in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["image", "transform"])
def test_absurd_sizes_are_refused_under_a_cap_on_memory(tree, kind):
    if kind == "image":
        path = one(tree.anat, "*GM*")
        header = bytearray(gzip.decompress(path.read_bytes())[:352])
        struct.pack_into("<4h", header, 40, 3, 2000, 2000, 2000)
        path.write_bytes(gzip.compress(header))
    else:
        with h5py.File(path := one(tree.anat, "*.h5"), "r+") as file:
            del file["TransformGroup/2/TransformParameters"]
            file.create_dataset("TransformGroup/2/TransformParameters", (10**11,), "f4", chunks=(1000,))
    result = subprocess.run(
        [sys.executable, ROOT / "run.py", tree.bids, tree.out, "participant", "--nprocs", "1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 65 and f"{path} c" in result.stderr and "claims" in result.stderr
