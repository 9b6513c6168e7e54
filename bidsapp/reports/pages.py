"""Rendering templates. Everything in a page is escaped unless a template says otherwise."""

import base64
import math
from functools import cache
from typing import Any

import jinja2

from bidsapp import __version__
from bidsapp.phenotypes.covariates import titles_of
from bidsapp.reports.names import blocks_in_words, features_in_words, method_in_words, pipeline_in_words


def number(value: Any, digits: int = 2) -> str:
    """With this many decimals, or "n/a"."""
    return f"{value:.{digits}f}" if _is_known(value) else "n/a"


def percent(share: Any) -> str:
    """0.25 as "25%", or "n/a"."""
    return f"{share:.0%}" if _is_known(share) else "n/a"


def _is_known(value: Any) -> bool:
    return value is not None and not math.isnan(value)


def capitalised(text: str) -> str:
    """As it starts a sentence. A first word such as fMRI or node2vec keeps its spelling."""
    first_word = text.partition(" ")[0].replace("-", "")
    return text[:1].upper() + text[1:] if first_word.isalpha() and first_word.islower() else text


def p_value(value: Any) -> str:
    """With three decimals; one that would round to zero as a bound."""
    return "< 0.001" if value is not None and value < 0.0005 else number(value, 3)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bidsapp.reports"),
        autoescape=jinja2.select_autoescape(["html", "svg"]),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "p_value": p_value, "address": address, "covariates": _covariates}
    environment.filters |= {"capitalised": capitalised, "percent": percent}
    environment.filters |= {"blocks": blocks_in_words, "features": features_in_words, "pipeline": pipeline_in_words}
    environment.globals["method"] = method_in_words
    environment.tests["known"] = _is_known
    environment.globals["version"] = __version__
    return environment


def _covariates(names: str) -> str:
    """From "age head_size site" to "age, head size and site"."""
    return titles_of(names.split())


def render(template: str, **context: Any) -> str:
    """One of the files in templates/, filled in."""
    return _environment().get_template(template).render(**context)


def address(content: bytes, kind: str = "svg+xml") -> str:
    """An image inside the page itself, so that the page needs no other file."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
