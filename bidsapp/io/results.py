"""The folder of one group result. It appears whole, and is replaced only on request."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bidsapp.errors import ElmwaveError, WriteError
from bidsapp.io.files import json_bytes, locked, read_json, write_file, writing
from bidsapp.io.records import provenance
from bidsapp.io.tsv import table_bytes

SETTINGS, REPORT, QUALITY_PAGE = "settings.json", "report.html", "qc.html"
# Each table's description, and the columns that it has even when it has no rows.
_PIPELINE = ["contrast", "features", "selector", "classifier"]
_METRICS = ["accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1", "auc"]
_TABLES = {
    "results": ("One row a contrast and pipeline.", [*_PIPELINE, "primary", "n", *_METRICS]),
    "predictions": (
        "Each person's held-out prediction.",
        ["participant_id", "session_id", *_PIPELINE, "repeat", "fold", "label", "predicted", "score"],
    ),
    "qc": ("Each scan's quality.", ["participant_id", "session_id", "modality", "status", "reason"]),
    "cohort": ("Each person's visit, label and covariates, as used.", ["participant_id", "session_id", "label"]),
    "calibration": ("The primary's probabilities of the first class, against its observed share.", ["contrast"]),
    "learning_curve": ("The primary, trained on parts of each training fold.", ["contrast"]),
    "exclusions": ("Who was left out, of what, and why.", ["participant_id", "reason", "scope"]),
    "blocks": ("Each block of a stacked primary: its AUC alone, and its share of the weights.", ["contrast", "block"]),
    "measures": ("Each column of --measures, and why it is no feature.", ["block", "file", "column", "used", "reason"]),
    "comparisons": (
        "Paired tests between pipelines, with Holm's correction.",
        ["contrast", "first", "second"],
    ),
    "best_cell": ("Each grid's best cell, and the honest score of picking the best.", ["contrast", "grid"]),
    "feature_counts": ("Held-out scores at each number of selected features.", [*_PIPELINE, "n_features"]),
    "covariates": ("Which column or sidecar gave each covariate, and to how many people.", ["covariate", "role"]),
    "demographics": ("The classes of the primary pipeline's people.", ["contrast", "variable"]),
    "subgroups": ("The primary pipeline's scores by site and sex.", ["contrast", "variable"]),
    "regions": ("Each region's activation, and how often it is selected.", [*_PIPELINE, "atlas", "region"]),
}


def file_safe(text: str) -> str:
    """A user's text as part of a file's name."""
    return re.sub("[^A-Za-z0-9]+", "-", text)[:40].strip("-")


def stacked(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One under the other. A table without rows adds no columns."""
    filled = [table for table in tables if not table.empty]
    return pd.concat(filled, ignore_index=True) if filled else pd.DataFrame()


def table_files(tables: Mapping[str, pd.DataFrame], about: Mapping[str, Any]) -> dict[str, bytes]:
    """Each table and its sidecar, by file name."""
    files = {}
    for name, table in tables.items():
        description, leading = _TABLES[name]
        columns = list(dict.fromkeys([*leading, *table.columns]))
        files[f"{name}.tsv"] = table_bytes(columns, table.reindex(columns=columns).to_numpy(object))
        files[f"{name}.json"] = json_bytes({"Description": description, **about, **provenance()})
    return files


@dataclass(frozen=True)
class ResultFolder:
    """Where a result is made, and where it ends up. `digest` stands for all that it depends on."""

    final: Path
    work: Path  # finished folds, kept until the result is whole
    digest: str

    def is_up_to_date(self) -> bool:
        """Whether the folder holds this very result, with all its files."""
        with suppress(ElmwaveError):
            stored = read_json(self.final / SETTINGS)
            is_whole = all((self.final / name).exists() for name in stored.get("Files", []))
            return is_whole and stored.get("Digest") == self.digest
        return False

    def has(self, folder: str) -> bool:
        """Whether the result has a folder of that name."""
        return (self.final / folder).is_dir()

    @property
    def _replaced(self) -> Path:
        """Where the earlier result waits for the moment in which its successor is moved in."""
        return self.final.with_name(f".{self.final.name}.replaced")

    def publish(self, files: Mapping[str, bytes | Callable[[], bytes]], settings: Mapping[str, Any]) -> None:
        """Write `files`, by name, aside; then swap them in at once."""
        staged = self.work / "result"
        shutil.rmtree(staged, ignore_errors=True)
        record = {**settings, **provenance(), "Digest": self.digest, "Files": sorted(files)}
        for name, content in {**files, SETTINGS: json_bytes(record)}.items():
            write_file(staged / name, content() if callable(content) else content)
        with writing(self.final):
            if self.final.exists():
                self._copy_users_files(staged)
                self.final.rename(self._replaced)
            staged.rename(self.final)
        self.settle()
        shutil.rmtree(self.work.parent, ignore_errors=True)

    def _copy_users_files(self, staged: Path) -> None:
        """Whatever elmwave did not write into the earlier result goes along into the new one."""
        ours = set()
        with suppress(ElmwaveError, KeyError):
            ours = {SETTINGS, *read_json(self.final / SETTINGS)["Files"]}
        for path in sorted(self.final.rglob("*")):
            name = path.relative_to(self.final).as_posix()
            if name not in ours and (path.is_symlink() or not path.is_dir()):
                copy = staged / name
                while os.path.lexists(copy):
                    copy = copy.with_name(f"{copy.name}.kept")
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(path, copy, follow_symlinks=False)

    def settle(self) -> None:
        """After a swap, drop the earlier result; after one that was cut short, put it back."""
        with writing(self.final):
            if self._replaced.is_symlink() and self.final.exists():
                self._replaced.unlink()
            elif self._replaced.exists() and self.final.exists():
                shutil.rmtree(self._replaced)
            elif self._replaced.exists():
                self._replaced.rename(self.final)


def holds_a_result(folder: Path) -> bool:
    """Quality control alone is none, and neither are the user's own files, which are kept."""
    return any((folder / name).exists() for name in (SETTINGS, REPORT, "results.tsv", "model"))


@contextmanager
def locked_folder(output_dir: Path, name: str) -> Iterator[Path]:
    """The folder group/`name`, whatever it holds."""
    group = output_dir.absolute() / "group"
    with locked(group / f".{name}.lock"):
        ResultFolder(group / name, group, "").settle()
        yield group / name


@contextmanager
def result_folder(output_dir: Path, name: str, digest: str, *, overwrite: bool) -> Iterator[ResultFolder]:
    """The folder group/`name`, locked. Another result in it is refused unless it may be overwritten."""
    with locked_folder(output_dir, name) as final:
        folder = ResultFolder(final, final.with_name(f".{name}.work") / digest, digest)
        if holds_a_result(final) and not overwrite and not folder.is_up_to_date():
            raise WriteError(
                f"{folder.final} holds a result from other settings or data. Keep both by giving this one "
                "another --name, or replace it with --overwrite."
            )
        for other in folder.work.parent.glob("*"):
            if other != folder.work:
                shutil.rmtree(other, ignore_errors=True)
        yield folder
