"""One category for each scanner, from all that the tables and the sidecars say about it."""

from collections.abc import Sequence
from dataclasses import replace

from bidsapp.errors import in_words
from bidsapp.group.acquisition import SIDECARS, Acquisition
from bidsapp.phenotypes.covariate_columns import Reading, categorical, read_covariate
from bidsapp.phenotypes.covariates import Covariate
from bidsapp.phenotypes.tables import Phenotypes, Visit

Description = tuple[str, ...]  # what each column and sidecar field says; empty if it says nothing


def read_scanners(
    phenotypes: Phenotypes, scanner: Covariate, visits: Sequence[Visit], acquisitions: Sequence[Acquisition]
) -> Reading:
    """Categories such as "SIEMENS / PRISMA / 3". Each source tells a part, so none may hide another."""
    present = [column for column in scanner.columns if phenotypes.has_column([column])]
    columns = [read_covariate(phenotypes, replace(scanner, columns=(column,)), visits) for column in present]
    in_tables = [column.values.astype(object).fillna("").tolist() for column in columns]
    descriptions = [(*texts, *own.scanner) for own, *texts in zip(acquisitions, *in_tables)]

    # Some anonymisers give each person a serial number of their own, which then names no scanner.
    serial_numbers = [own.serial_number for own in acquisitions if own.serial_number]
    are_shared = 2 * len(set(serial_numbers)) <= len(serial_numbers)
    distinct = set(descriptions)
    vague = {description for description in distinct if _fits_several(description, distinct)}

    names: list[str] = []
    problems: dict[str, str] = {}
    for (person, *_), description, own in zip(visits, descriptions, acquisitions):
        parts = [*description, own.serial_number if are_shared else ""]
        name = " / ".join(dict.fromkeys(filter(None, parts)))
        impossible = [column.problems[person] for column in columns if person in column.problems]
        if impossible and not name:
            problems[person] = impossible[0]
        elif description in vague:
            problems[person] = f"'{name}' could be any of several scanners"
            name = ""
        names.append(name)
    sources = [column.source for column in columns if column.columns]
    if any(any(own.scanner) for own in acquisitions):
        sources.append(SIDECARS)
    return Reading(categorical(names), in_words(sources), problems=problems)


def _fits_several(description: Description, others: set[Description]) -> bool:
    """Whether a part that it lacks tells apart scanners that it could be."""
    fitting = [other for other in others if all(ours in ("", theirs) for ours, theirs in zip(description, other))]
    return any(len(set(values) - {""}) > 1 for values in zip(*fitting))
