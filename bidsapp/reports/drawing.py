"""matplotlib figures for the report and for a manuscript."""

import io
import logging
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

logging.getLogger("matplotlib").setLevel(logging.ERROR)  # it complains of an unwritable home, and copes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
ONE_COLUMN, TWO_COLUMNS = 89 / 25.4, 183 / 25.4  # a journal's widths, in inches
_STYLE: Any = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "svg.fonttype": "none",  # text stays text, for an editor
    "svg.hashsalt": "elmwave",  # the same figure gives the same file
    "image.interpolation": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 7,
    "text.parse_math": False,  # a label with dollar signs stays text
}


class Plot(NamedTuple):
    """A figure, and the numbers that it shows."""

    svg: bytes
    data: pd.DataFrame


def picture(width: float, height: float, draw: Callable[[Any], None], *, margins: bool = True) -> bytes:
    """The figure that `draw` fills, as SVG. Sizes are in inches."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # glyphs that the font lacks, and nilearn's advice on plots
        figure = Figure((width, height), layout="constrained" if margins else None)
        draw(figure)
        content = io.BytesIO()
        figure.savefig(content, format="svg", dpi=300, metadata={"Creator": None, "Date": None})
    return content.getvalue()
