"""A revision: the part of a spec that copies are made from, and the digest that names it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from kubefed_py.objects import Json, Key, Resource, dig, packed
from kubefed_py.plan import kinds
from kubefed_py.plan.overrides import Overrides
from kubefed_py.plan.pointers import Pointer
from kubefed_py.plan.sources import Source

REVISED = ("template", "templateFrom", "overrides", "renderedFor", "retainReplicas", "ignoreFields")
"""The fields of a spec that go wave by wave."""


def revision_content(spec: Any) -> bytes:
    """Return, as canonical JSON, the part of a spec that goes wave by wave."""
    revised = {field: dig(spec, field) for field in REVISED if dig(spec, field)}
    return packed(revised, sort_keys=True)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


class Rendered(NamedTuple):
    """A valid `spec.renderedFor`."""

    present: frozenset[str]
    absent: frozenset[str]

    def to_json(self) -> Json:
        absent = {"absent": sorted(self.absent)} if self.absent else {}
        return {"present": sorted(self.present), **absent}


@dataclass(frozen=True, slots=True)
class Revision:
    """A template and its overrides. Placement, labels and replica counts are no part of it."""

    target: Resource
    key: Key
    template: bytes = field(repr=False)
    overrides: Overrides = field(default_factory=Overrides, repr=False)
    retains_replicas: bool = False
    ignored: tuple[Pointer, ...] = ()
    """The fields that are the member's once the copy exists."""
    scales: bool = False
    """Whether its kind has `spec.replicas`, so that a preference may drive it."""
    given_overrides: bytes = field(default=b"null", repr=False)
    """As written, so that a first rollout can keep the revision that came before it."""
    has_template: bool = True
    scales_data: bool = False
    """Whether scaling it down deletes claims."""
    digest: str = ""
    """Set if it was read from a rollout's history."""
    source_name: str | None = None
    """The name in `spec.templateFrom`."""
    source: Source | None = None
    """What that object holds now. It is filled in for one plan, and never stored."""
    rendered_for: Rendered | None = None

    def omits(self, member: str) -> bool:
        """Whether the chart, rendered for this member, did not make the object."""
        return self.rendered_for is not None and member in self.rendered_for.absent

    def awaits_render(self, member: str) -> bool:
        """Whether it comes from a chart that was not rendered for this member."""
        return self.rendered_for is not None and not any(member in s for s in self.rendered_for)

    def whole_template(self) -> Json:
        """Return the template, with the fields of its source. The caller may change it."""
        template: Json = orjson.loads(self.template)
        if self.source:
            self.source.merge_into(template)
        return template

    @property
    def may_finish(self) -> bool:
        return kinds.may_finish(self.target)
