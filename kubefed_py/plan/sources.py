"""`spec.templateFrom`: what a copy takes from a Secret or ConfigMap on the host."""

from dataclasses import dataclass, field

import orjson

from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.api.model import FieldError, Problem, is_subdomain
from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.objects import Json, Key, Resource, dig, packed

SOURCE_TYPES = {each.name: each for each in (SECRETS, CONFIG_MAPS)}
"""The types whose federated objects may have a source, by name."""
SOURCE_CODES = (Code.WAITING_FOR_SOURCE, Code.SOURCE_REFUSED)
FIELD = ("spec", "templateFrom")
_MAPS = ("data", "binaryData", "stringData")


@dataclass(frozen=True, slots=True)
class Source:
    """One version of a source. It is only ever kept in memory."""

    uid: str = ""
    version: str = ""
    """Its resourceVersion. One that comes from a file has none."""
    content: bytes = field(default=b'{"data":{}}', repr=False)
    """The fields that copies take from it, as JSON."""
    is_stand_in: bool = False
    """Whether a preview has made up its values, since the real ones are encrypted."""

    @classmethod
    def read(cls, obj: Json) -> "Source":
        """Read a Secret or a ConfigMap, as the host stores it."""
        content = {name: obj[name] for name in ("binaryData", "type") if obj.get(name)}
        content["data"] = obj.get("data") or {}  # even if empty, so that overrides can add to it
        metadata = obj["metadata"]
        return cls(metadata.get("uid", ""), metadata.get("resourceVersion", ""), packed(content))

    def merge_into(self, template: Json) -> None:
        """Add its fields to `template`, in place. Where both have a key, the source's counts."""
        content: Json = orjson.loads(self.content)
        keys = {key for name in _MAPS for key in content.get(name, ())}
        for name in _MAPS:
            if (own := template.get(name)) is None:
                continue
            if not isinstance(own, dict):
                raise FieldError(f"spec.template.{name}", "must be a map")
            content[name] = {k: v for k, v in own.items() if k not in keys} | content.get(name, {})
        template |= content


def source_name(spec: object) -> str | None:
    """Return the name in a spec's `templateFrom`, if it has a valid one."""
    name = dig(spec, "templateFrom", "name")
    return name if isinstance(name, str) and is_subdomain(name) else None


def unavailable(code: Code, target: Resource, key: Key, why: str) -> Condition:
    """Return why copies are held. `why` follows the source's name, and ends with the cure."""
    return Condition.of(code, Problem.at(FIELD, f"{target.kind} {key} {why}"))
