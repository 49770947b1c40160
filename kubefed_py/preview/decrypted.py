"""What a preview takes for the source of a Secret that a run decrypts. No preview has the key."""

import base64
from contextlib import suppress
from dataclasses import replace

import orjson

from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.objects import Json, dig
from kubefed_py.plan.revisions import Revision
from kubefed_py.plan.sources import Source
from kubefed_py.redact import MASK

UNCHANGED = Condition(Code.PENDING, "its values are encrypted, and its source cannot be read")
"""In place of a source that cannot be read, if a run would not change the copies that exist."""


def source_of(
    obj: Json, stored: Json | None, known: Source | Condition | None
) -> Source | Condition | None:
    """Return the source of the FederatedSecret `obj` after a run, or None if no run makes one.

    `stored` is the host's FederatedSecret, and `known` its source, if that has been looked for.
    """
    note = _note(obj)
    if note and known and note == _note(stored):
        if isinstance(known, Source):
            return known
        if obj.get("spec") == dig(stored, "spec"):
            return UNCHANGED
    with suppress(ValueError, TypeError, KeyError):
        parsed = orjson.loads(note)
        # Members try it in a dry run, and one type of Secret takes only JSON.
        value = base64.b64encode(orjson.dumps({MASK: parsed["digest"]})).decode()
        kind = dig(obj, "spec", "template", "type") or "Opaque"
        stand_in = {"metadata": {}, "type": kind, "data": dict.fromkeys(parsed["data"], value)}
        return replace(Source.read(stand_in), is_stand_in=True)
    return None


def has_stand_in(revision: Revision | Condition) -> bool:
    """Whether the values of the revision's copies are made up."""
    return isinstance(revision, Revision) and bool(revision.source and revision.source.is_stand_in)


def _note(obj: Json | None) -> str:
    return str(dig(obj, "metadata", "annotations", names.DECRYPTED_ANNOTATION) or "")
