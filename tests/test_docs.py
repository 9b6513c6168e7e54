"""The manual's commands and examples run, and it names what the product has."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bidsapp import options
from tests.support import ROOT, table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_walkthrough_runs(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", blocks("docs/walkthrough.md", "sh")], cwd=tmp_path, env=environment, check=True)
    assert set(table(tmp_path / "study/out/group/main/predictions.tsv").session_id) == {"ses-M000"}
    assert table(tmp_path / "second/out/group/main/results.tsv").external.tolist() == [True, True]


@pytest.mark.parametrize("page", ["docs/python.md", "docs/architecture.md"])
def test_the_python_examples_run(page):
    code = blocks(page, "python")
    assert "assert" in code
    exec(code, {"__name__": "example"})


def test_every_command_line_shown_is_accepted_by_the_parser():
    lines = [line for page in PAGES for line in blocks(page, "(?:sh|console)").replace("\\\n", " ").splitlines()]
    commands = [
        match[1] for line in lines if (match := re.search(r"elmwave(?:\.sif)? (\S+ \S+ (participant|group).*)", line))
    ]
    assert len(commands) > 10
    for command in commands:
        options.parse(shlex.split(command, comments=True), lambda: 1)


def test_every_option_is_documented_and_every_link_and_module_exists():
    reference = (ROOT / "docs/options.md").read_text()
    for action in [*options.build_parser()._actions, *options.build_demo_parser()._actions]:
        assert not action.option_strings or any(option in reference for option in action.option_strings)
    for page in PAGES:
        for link in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), link
        for module in re.findall(r"`(\w+/\w+\.py)`", page.read_text()):
            assert (ROOT / "bidsapp" / module).exists() or (ROOT / module).exists(), module
