"""One look for all figures, whatever the user's own matplotlib settings, and their encoding."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.backend_bases import get_registered_canvas_class
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from gridest.report.text import shortened

# Red is kept for trouble.
COLOURS = ["#3b76af", "#ee9a2f", "#3f9b57", "#8e68b8", "#2fb3c4", "#93634c"]
COLOURS += ["#df85c2", "#a9ad2a", "#21426b", "#86c99a", "#93b4e6", "#d9b98a"]
INK, FAINT, TROUBLE = "#1d2530", "#aab2bd", "#d11a2a"
MANY = 3000  # marks, above which a vector figure holds them as one image
WIDTH = 10.5  # inches, across the page

Look = dict[str, Any]  # keyword arguments for matplotlib

_STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # the browser has glyphs for every script
    "svg.hashsalt": "gridest",  # the same run gives the same file
}
_METADATA = {"png": {"Software": "gridest"}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved inside this. It also serves as a decorator."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def plain(text: str, width: int = 16) -> str:
    """A user's text as a label, in which `$` starts no formula."""
    return shortened(text, width).replace("$", r"\$")


@styled()
def marked(figure: Figure, simulated: bool) -> Figure:
    """A figure gets copied out of its report, so it says itself that it is of a simulation."""
    if simulated:
        figure.supxlabel("Simulated measurements", x=0.995, ha="right", size=8.5, color=INK)
    return figure


@styled()
def encoded(figure: Figure, form: str, dpi: int = 150) -> bytes:
    """The figure as "png", "svg" or "pdf"."""
    content, screen = io.BytesIO(), figure.canvas
    # `savefig` draws twice, the first time only to find the layout. A canvas needs one pass.
    canvas = get_registered_canvas_class(form)(figure)
    figure.set_dpi(dpi)
    getattr(canvas, f"print_{form}")(content, metadata=_METADATA[form])
    figure.set_canvas(screen)
    return content.getvalue()
