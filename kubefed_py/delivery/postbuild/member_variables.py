"""`${CLUSTER_NAME}`, `${CLUSTER_LABEL_<KEY>}` and `${CLUSTER_VALUE_<KEY>}`, as overrides."""

import re
from collections.abc import Iterable, Sequence

import orjson

from kubefed_py.delivery.models import FLUX_GROUP, has_flux_option
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan import interpolation, pointers

NAME = re.compile(r"CLUSTER_NAME\b|CLUSTER_LABEL_")
"""Those that no build may supply. One that supplies a `VALUE` gets its own."""
VALUE = "CLUSTER_VALUE_"
# The last choice is a label key as it is, which Flux's grammar leaves free.
USE = re.compile(
    r"\$\{CLUSTER_(?:NAME|LABEL_(?P<key>[A-Za-z0-9_]+|(?:[-a-z0-9.]+/)?[-a-z0-9._]+)"
    r"|VALUE_(?P<value>[A-Za-z0-9_]+(?:[-.][A-Za-z0-9_]+)*))\}"
)
OPT_OUT = f"or annotate the object with `{FLUX_GROUP}/substitute: disabled`"
FILLED_LATER = (
    "${CLUSTER_NAME}, ${CLUSTER_LABEL_<KEY>} and ${CLUSTER_VALUE_<KEY>} "
    "are filled in for each member after the build"
)


def in_value_template(use: re.Match[str]) -> str:
    """Return a match of `USE` as a `valueTemplate` spells it."""
    if (key := use["key"] or use["value"]) is None:
        return f"${{{interpolation.NAME}}}"
    prefix = interpolation.LABEL if use["key"] else interpolation.VALUE
    return f"${{{prefix}{key.lower() if key.isupper() else key}}}"


def as_string(template: str) -> str:
    """Return a `valueTemplate` that is one of the member's values, so that it gives text."""
    return f"{template[:-1]}{interpolation.TO_STRING}}}"


def are_in(text: str) -> bool:
    """Whether `text` uses a member variable."""
    return USE.search(text.replace("$$", "")) is not None


def left_as_text(built: Iterable[Json]) -> list[Json]:
    """Return the federated objects that name a member variable and have not opted out."""
    return [
        obj
        for obj in built
        if _in_template(obj) and not has_flux_option(obj, "substitute", "disabled")
    ]


def were_filled_in(stored: Iterable[Json], built: Sequence[Json]) -> bool:
    """Whether an earlier build made overrides of member variables, which `built` lacks."""
    written_by_hand = [entry for obj in built for entry in _overrides(obj)]
    return any(
        entry.get("clusterSelector") == {}
        and any(_fills_in(each, obj) for each in entry.get("clusterOverrides") or [])
        and entry not in written_by_hand
        for obj in filter(_in_template, stored)
        for entry in _overrides(obj)[:1]
    )


def needs_post_build(literal: Iterable[Json]) -> str:
    """Return the message for a delivery whose `literal` objects would lose their values."""
    objects = some_of([f"{obj['kind']} {Key.of(obj)}" for obj in literal])
    return (
        f"{objects}: ${{CLUSTER_NAME}} and ${{CLUSTER_LABEL_<KEY>}} have been filled in so far, "
        "which takes a postBuild; set `spec.postBuild: {}` and write $$ for each $ that must stay "
        f"before a {{ or a $, {OPT_OUT} to send its text as it is"
    )


def _fills_in(operation: Json, federated: Json) -> bool:
    """Whether an override puts a member variable's value where the template has its name."""
    path = pointers.parse(operation.get("path") or "")
    text = pointers.get(dig(federated, "spec", "template"), path)
    uses = USE.finditer(text) if isinstance(text, str) else ()
    template = (operation.get("valueTemplate") or "").replace(interpolation.TO_STRING, "")
    return any(in_value_template(use) in template for use in uses)


def _in_template(federated: Json) -> bool:
    return are_in(orjson.dumps(dig(federated, "spec", "template")).decode())


def _overrides(federated: Json) -> list[Json]:
    return dig(federated, "spec", "overrides") or []
