"""Clocks, commands and result tables."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parent.parent
ELMWAVE = [sys.executable, str(ROOT / "run.py")]
# Linux hands a parent's peak memory on to its child, so a small process starts the command and reports on it.
_WATCHER = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


class Context(NamedTuple):
    scratch: Path
    data: Path  # holds the real cohorts, in the folders abide, ixi and oasis1

    @property
    def abide(self) -> Path:
        return self.data / "abide"


class Usage(NamedTuple):
    seconds: float
    megabytes: float  # the peak of the largest process


Case = Callable[[Context], Iterator[Iterable[object]]]


def fastest(*calls: Callable[[], Any], rounds: int = 3) -> list[float]:
    """Each call's best time. They take turns, so that a slow spell of the machine hits all of them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [min(own) for own in times]


def run(*command: object) -> Usage:
    result = subprocess.run(
        [sys.executable, "-c", _WATCHER, *map(str, command)], capture_output=True, text=True, cwd=ROOT
    )
    if result.returncode:
        sys.exit(result.stderr)
    return Usage(*map(float, result.stdout.split()))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"


def main(description: str | None, header: list[str], cases: Mapping[str, Case]) -> None:
    """Print a Markdown table of the cases named on the command line, or of all."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="holds abide, ixi and oasis1")
    parser.add_argument("--scratch", type=Path, help="keep the simulated inputs here between runs")
    given = parser.parse_args()
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    with tempfile.TemporaryDirectory() as temporary:
        context = Context((given.scratch or Path(temporary)).absolute(), given.data.absolute())
        for name in given.cases or cases:
            for row in cases[name](context):
                print(f"| {' | '.join(map(str, row))} |", flush=True)
