"""Rendering a page as named parts, so that only those that change need be sent."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

Parts = dict[str, str]
"""Markup by name. Each is one element, with a placeholder for each part inside it."""

_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render(template: str, **values: Any) -> Parts:
    """Return the template's parts. It makes one with `{% call part(NAME, ...) %}`."""
    parts: Parts = {}

    def part(*name: object, caller: Callable[[], str]) -> Markup:
        joined = "/".join(map(str, name))
        parts[joined] = str(caller()).strip()
        return Markup('<template data-part="{}"></template>').format(joined)

    parts["page"] = _TEMPLATES.get_template(template).render(part=part, **values)
    return parts


def changes(before: Parts, after: Parts) -> dict[str, str | None]:
    """Return the parts that are new or differ, and None for each that has gone."""
    gone = dict.fromkeys(before.keys() - after.keys())
    return gone | {name: markup for name, markup in after.items() if before.get(name) != markup}
