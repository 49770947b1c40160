"""`render`: what each member would get."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import orjson

from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import Problem
from kubefed_py.errors import some_of
from kubefed_py.manifests.reader import Document, Manifests
from kubefed_py.objects import Json
from kubefed_py.plan.intents import Apply, Hold
from kubefed_py.plan.render import Copy
from kubefed_py.preview import decrypted
from kubefed_py.preview.difference import differences
from kubefed_py.preview.scenario import Scenario
from kubefed_py.preview.snapshot import Planned, with_wave
from kubefed_py.redact import MASK

# Others cannot be created before these.
_FIRST = ("Namespace", "CustomResourceDefinition")


class Rendering(NamedTuple):
    """The copies that `render` prints, and its notes."""

    copies: dict[str, list[Copy]]
    """By member, in an order in which they can be applied."""
    notes: list[str]
    """What rollouts hold back."""
    masked: set[str]
    """The hashes of the copies that may hold a source's values, or secret ones from the host."""


def render(
    scenario: Scenario, only: Collection[str] = (), built: Collection[Document] = ()
) -> Rendering:
    """Return the copies of the input's objects, and add their errors to its manifests.

    `built` are the documents that a build has added.
    """
    copies: dict[str, list[Copy]] = {name: [] for name in scenario.snapshot.members(only)}
    waiting: dict[tuple[str, str], list[str]] = defaultdict(list)
    masked = set()
    built_ids = set(map(id, built))
    for document, planned in scenario.plans():
        _report_errors(scenario.edits.manifests, document, planned, copies)
        obj = planned.obj
        for member, wanted in planned.plan.wanted.selected.items():
            if member not in copies or not isinstance(wanted, Apply):
                continue
            copy, note, is_earlier = _choose(planned, member, wanted)
            if note:
                waiting[f"{planned.kind.federated.kind} {obj.real_key}", note].append(member)
            if copy is None:
                continue
            copies[member].append(copy)
            if is_earlier:
                is_secret = obj.sensitive or planned.kind.name == "secrets"
            else:
                is_secret = obj.sensitive and id(document) in built_ids
            if is_secret or copy.revision.source:
                masked.add(copy.hash)
    scenario.warn_of_idle_preferences()
    for listed in copies.values():
        listed.sort(key=lambda copy: copy.revision.target.kind not in _FIRST)
    notes = [f"{what} in {some_of(members)}: {note}" for (what, note), members in waiting.items()]
    return Rendering(copies, notes, masked)


class _Chosen(NamedTuple):
    copy: Copy | None
    note: str | None = None
    is_earlier: bool = False
    """Whether the copy is of an earlier release, and so comes from the host."""


def _choose(planned: Planned, member: str, wanted: Apply) -> _Chosen:
    """Return the copy to print for the member, with a note if it waits for its wave."""
    now = planned.plan.intent(member)
    if now == wanted:
        return _Chosen(wanted.copy)
    wave = planned.wave_of(member)
    when = with_wave(wave) if wave else "goes out with the next release"
    number = planned.release_of(member)
    is_behind = member in planned.plan.behind
    # An edit is printed as it will be: until it is applied, every member waits for it.
    if not planned.is_published or (is_behind and isinstance(now, Hold)):
        until = f"; until then it has release {number}" if is_behind else ""
        return _Chosen(wanted.copy, f"this copy {when}{until}")
    if not isinstance(now, Apply):
        return _Chosen(None, f"it is given no copy yet; one {when}")
    changes = differences(now.copy.manifest(), wanted.copy.manifest())
    fields = some_of([each.field for each in changes]) or "no field"
    note = f"this is release {number}; a change to {fields} {when}"
    return _Chosen(now.copy, note, is_earlier=True)


def printable(copy: Copy) -> Json:
    """Return the manifest with sorted keys, as kubectl does, so that equal copies print alike."""
    manifest: Json = orjson.loads(orjson.dumps(copy.manifest(), option=orjson.OPT_SORT_KEYS))
    if decrypted.has_stand_in(copy.revision):  # the mask is not base64, so no server would store it
        manifest["data"] = dict.fromkeys(manifest.get("data") or (), MASK)
    return manifest


def _report_errors(
    manifests: Manifests, document: Document, planned: Planned, members: Collection[str]
) -> None:
    """Add to `manifests` what is wrong with the object, or with its copies for `members`."""
    plan, revision = planned.plan.wanted, planned.revision
    errors = [plan.failure.problem] if plan.failure else []
    if isinstance(revision, Condition):
        errors.append(revision.problem)
    failed = defaultdict(list)
    for name, intent in plan.selected.items():
        fault = intent.condition if isinstance(intent, Hold) else None
        if name in members and fault and fault != revision:
            failed[fault.problem].append(name)
    for (message, path), names in failed.items():
        errors.append(Problem(f"{message} (for {', '.join(names)})", path))
    for error in errors:
        manifests.refuse(document, error)
    for warning in planned.warnings:
        if warning not in errors:
            manifests.warn(document, warning)
