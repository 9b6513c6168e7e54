import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from bidsapp.demo.study import simulate
from bidsapp.io.files import locked
from tests.support import elmwave, series_dataset, toy_people

DEMO_LABELS = [f"{number:03d}" for number in range(1, 49) if number % 3 != 2]

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest test starts first, so that the other worker is not left idle at the end."""
    items.sort(key=lambda item: item.name != "test_the_walkthrough_runs")


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def built_once(factory, name, build):
    """One copy for all of pytest's workers. Tests that change it must copy it first."""
    base = factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    with locked(folder.with_suffix(".lock")):
        if not (folder / "done").exists():
            build(folder / "bids", folder / "out")
            (folder / "done").touch()
    return SimpleNamespace(bids=folder / "bids", out=folder / "out")


def copied(study, folder):
    shutil.copytree(study.bids.parent, folder, dirs_exist_ok=True)
    return SimpleNamespace(bids=folder / "bids", out=folder / "out")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The 16 AD and 16 HC of a simulated study, through both levels."""

    def build(bids, out):
        simulate(bids, 48)
        assert elmwave(bids, out, "participant", "--participant-label", *DEMO_LABELS) == 0
        assert elmwave(bids, out, "group", "--repeats", "2", "--contrast", "AD:HC") == 0

    return built_once(tmp_path_factory, "demo", build)


@pytest.fixture(scope="session")
def _pair(tmp_path_factory):
    return built_once(tmp_path_factory, "pair", lambda bids, _: simulate(bids, 2))


@pytest.fixture
def tree(_pair, tmp_path):
    """An fMRIPrep tree of two people to change at will. `run` takes the first, with the small atlas."""
    study = copied(_pair, tmp_path)
    study.fmriprep = study.bids / "derivatives" / "fmriprep"
    study.func, study.anat = study.fmriprep / "sub-001" / "func", study.fmriprep / "sub-001" / "anat"

    def run(*options, people=("001",)):
        atlas = [] if "--atlas" in options else ["--atlas", "Networks32"]
        chosen = ["--participant-label", *people, "--moments", "pct"]
        return elmwave(study.bids, study.out, "participant", *chosen, *atlas, *options)

    study.run = run
    return study


@pytest.fixture(scope="session")
def _toy(tmp_path_factory):
    def build(bids, out):
        assert elmwave(series_dataset(bids, toy_people()), out, "participant") == 0

    return built_once(tmp_path_factory, "toy", build)


@pytest.fixture
def toy(_toy, tmp_path):
    """Ready-made series of 12 AD and 12 HC, through the participant level."""
    return copied(_toy, tmp_path)
