"""A methods section for the analysis that was run, and the references that it cites."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bidsapp.config_file import SET_BY_THE_PIPELINE
from bidsapp.evaluation.cohort import Cohort, FeatureBlock, varying_confounds
from bidsapp.evaluation.models import ContrastModel
from bidsapp.evaluation.study import Study
from bidsapp.features.family import Layout
from bidsapp.learning.confounds import removable
from bidsapp.phenotypes.conversion import LEEWAY_MONTHS, Conversion
from bidsapp.phenotypes.covariates import titles_of
from bidsapp.registry import CLASSIFIERS, FAMILIES, FMRI, GREY_MATTER, HIPPOCAMPUS, MOST_DAYS_APART, SELECTORS
from bidsapp.reports.citations import with_references
from bidsapp.reports.contents import Summary
from bidsapp.reports.pages import render


class Methods(NamedTuple):
    """Markdown that ends in its references, and their BibTeX entries."""

    text: str
    bibliography: str


class Screening(NamedTuple):
    """How the people and their scans were chosen."""

    upstream: str  # the tool and version that wrote the input; empty if that is unknown
    limits: Mapping[str, float]  # those of [quality] that the stored scans were checked against
    n_listed: int
    n_included: int
    n_excluded_by_user: int  # people with anything on the list of --exclude
    conversion: Conversion | None


def describe_study(study: Study, summaries: Sequence[Summary], screening: Screening) -> Methods:
    """`summaries` are those of the study's analyses, in order. They show what could in fact be done."""
    pipelines = [pipeline for analysis in study.analyses for pipeline in analysis.pipelines]
    used = {name for pipeline in pipelines for name in (pipeline.selector, pipeline.classifier)}
    methods = {name: method for name, method in (SELECTORS | CLASSIFIERS).items() if name in used}
    parameters = {
        method.title: _parameters(study.config.build(method)) for method in methods.values() if method.section
    }
    return _methods(
        [study.cohort.blocks[name] for name in sorted({name for pipeline in pipelines for name in pipeline.blocks})],
        head_size=study.cohort.head_size_source,
        breathing_filtered=study.cohort.breathing_filtered,
        study=study,
        screening=screening,
        used=used,
        cited_methods=[
            f"{method.title} {method.citation}".strip() for name, method in methods.items() if name != "logistic"
        ],
        selects=bool(used & SELECTORS.keys()),
        parameters=parameters,
        summaries=summaries,
        comparisons=[row for summary in summaries for row in summary.rows("comparisons")],
        baseline=titles_of(varying_confounds(study.cohort.covariates, study.confounds)),
        removed=titles_of(_removed_confounds(study)),
        harmonized=_harmonized_folds(summaries),
    )


def describe_application(
    models: Sequence[ContrastModel],
    cohort: Cohort,
    summaries: Sequence[Summary],
    overlap: str,
    screening: Screening,
) -> Methods:
    """`overlap` says what was checked about the cohort being new."""
    blocks = [cohort.blocks[name] for name in dict.fromkeys(name for model in models for name in model.fitted.blocks)]
    return _methods(
        blocks,
        head_size=cohort.head_size_source,
        breathing_filtered=cohort.breathing_filtered,
        models=models,
        n=len(cohort.people),
        summaries=summaries,
        overlap=overlap,
        screening=screening,
    )


def preparation_notes(study: Study, summaries: Sequence[Summary]) -> list[str]:
    """What an option asked for, and the cohort did not allow."""
    notes = []
    done, total = _harmonized_folds(summaries)
    if study.harmonize and done < total:
        where = f"in {total - done} of the primary's {total} folds" if done else "here"
        notes.append(
            f"--harmonize did nothing {where}. It needs two batches of training people: a batch is a site of ten or "
            "more, or all the smaller sites together. The verdict allows for every site all the same."
        )
    if constant := [name for name in study.confounds if name not in _removed_confounds(study)]:
        notes.append(
            f"--confounds did not remove {titles_of(constant)}: too few people differ in it, or share a value."
        )
    return notes


def _harmonized_folds(summaries: Sequence[Summary]) -> tuple[int, int]:
    """Of the primaries' folds, those in which ComBat ran, and all."""
    folds = [ran for summary in summaries for ran in summary.harmonized]
    return sum(folds), len(folds)


def _removed_confounds(study: Study) -> list[str]:
    encoded = {name: study.cohort.encoded({name: categories}) for name, categories in study.confounds.items()}
    return [name for name, columns in encoded.items() if removable(columns).any()]


def _parameters(estimator: Any) -> str:
    parameters = estimator.get_params().items()
    return ", ".join(f"{name} = {value}" for name, value in parameters if name not in SET_BY_THE_PIPELINE)


def _family_sentences(blocks: list[FeatureBlock]) -> str:
    """Each family's own, in the registry's order."""
    sentences = []
    for name in FAMILIES:
        if own := [block for block in blocks if block.family.name == name]:
            sentences.append(own[0].family.methods([block.example for block in own]))
    return " ".join(sentences)


def _methods(blocks: Sequence[FeatureBlock], **context: Any) -> Methods:
    functional = [block for block in blocks if block.modality == FMRI]
    anatomical = [block for block in blocks if block.modality == GREY_MATTER and block.family.name != HIPPOCAMPUS]
    others = [
        block for block in blocks if block.modality not in (FMRI, GREY_MATTER) or block.family.name == HIPPOCAMPUS
    ]
    text = render(
        "methods.md",
        functional=functional,
        anatomical=anatomical,
        atlases={block.atlas: len(block.regions) for block in functional},
        functional_features=_family_sentences(functional),
        anatomical_features=_family_sentences(anatomical),
        other_features=_family_sentences(others),
        has_measures=any(block.family.layout is Layout.MEASURES for block in blocks),
        removes_head_size=any(block.head_sizes is not None for block in blocks),
        leeway=LEEWAY_MONTHS,
        days_apart=MOST_DAYS_APART,
        is_aligned=any(block.family.needs_alignment for block in blocks),
        **context,
    )
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return Methods(*with_references("\n\n".join(filter(None, paragraphs))))
