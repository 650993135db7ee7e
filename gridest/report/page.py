"""Pages: one file each, with no script and nothing to fetch. All text in them is escaped."""

from base64 import b64encode
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gridest.core.errors import listed
from gridest.report.text import byte_size, counted, number, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: str, **content: Any) -> str:
    """Fill one of `templates/`."""
    return _environment().get_template(template).render(version=version("gridest"), **content)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gridest.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"byte_size": byte_size, "counted": counted, "listed": listed}
    environment.filters |= {"number": number, "printable": printable, "embedded": _embedded}
    return environment


def _embedded(figure: "Figure") -> str:
    """As the source of an `img`, inside which an SVG can run nothing."""
    from gridest.report.figures import encoded

    return "data:image/svg+xml;base64," + b64encode(encoded(figure, "svg", dpi=200)).decode()
