"""Bringing saved models of earlier format versions up to the current one."""

from typing import Any

from bidsapp.phenotypes.covariates import COLUMN_ALONE, DECLARED
from bidsapp.phenotypes.labels import canonical
from bidsapp.phenotypes.tables import category


def from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept its confounds as the table had them, and knew its training people only by identical scans."""
    for model in saved["contrasts"]:
        _head_size_to_millilitres(model)
        model["head_size"] = None  # it never rescaled the features, and did not record whose head size they had
        confounds = {}
        for name, categories in model["confounds"].items():
            # `scanner` was the one column of that name, not the declared covariate.
            new_name = name + COLUMN_ALONE if name == "scanner" else name
            confounds[new_name] = None if categories is None else [category(name, text) for text in categories]
        model["confounds"] = confounds
        for state in model["preparation"]:
            if combat := state.get("combat"):
                combat["batches"] = [[category("site", site) for site in batch] for batch in combat["batches"]]
    return saved | {"training_people": {}}


def from_format_2(saved: dict[str, Any]) -> dict[str, Any]:
    """Format 2 did not say who had trained which contrast, so all its people count as seen by each."""
    everyone = {
        "salt": saved["salt"],
        "scans": list(saved["training_scans"]),
        "sketches": dict(saved["training_people"]),
    }
    for model in saved["contrasts"]:
        model["members"] = [list(map(canonical, members)) for members in model["members"]]  # 1.0 is now 1
        model["modalities"] = []
    return saved | {"training": {":".join(model["classes"]): everyone for model in saved["contrasts"]}}


def _head_size_to_millilitres(model: dict[str, Any]) -> None:
    head_size, column = DECLARED["head_size"], 0
    for name, categories in model["confounds"].items():
        if name == head_size.name:
            for state in model["preparation"]:
                for factor in head_size.other_units:
                    if head_size.valid[0] <= state["confound_mean"][column] * factor <= head_size.valid[1]:
                        state["confound_mean"][column] *= factor
                        state["slopes"][column] /= factor
        column += 1 if categories is None else len(categories)
