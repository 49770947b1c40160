"""The vocabulary that every layer shares: plain Kubernetes objects, their keys and their types."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

Json = dict[str, Any]
DEEPEST_NESTING = 100


class Key(NamedTuple):
    """Names an object within its type. The namespace is empty if the type has none."""

    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Json) -> "Key":
        metadata = obj["metadata"]
        return cls(metadata.get("namespace", ""), metadata["name"])

    @classmethod
    def parse(cls, text: str) -> "Key":
        namespace, _, name = text.rpartition("/")
        return cls(namespace, name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class Resource:
    """A type of object as an API server serves it."""

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool = True

    @cached_property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @cached_property
    def name(self) -> str:
        """The qualified plural, such as `deployments.apps`."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @cached_property
    def root(self) -> str:
        """The URL path of this type's API group and version."""
        group = f"/apis/{_segment(self.group)}" if self.group else "/api"
        return f"{group}/{_segment(self.version)}"

    def collection(self, namespace: str = "") -> str:
        """Return the URL path of this type's objects in one namespace, or in all."""
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        return f"{self.root}{scope}/{_segment(self.plural)}"

    def path(self, key: Key) -> str:
        """Return the URL path of one object."""
        return f"{self.collection(key.namespace)}/{_segment(key.name)}"

    def manifest(self, key: Key, metadata: Json | None = None, **fields: Any) -> Json:
        """Build an object of this type."""
        identity = {"name": key.name}
        if self.namespaced:
            identity["namespace"] = key.namespace
        head = {"apiVersion": self.api_version, "kind": self.kind}
        return {**head, "metadata": {**identity, **(metadata or {})}, **fields}


@lru_cache(maxsize=256)
def _segment(text: str) -> str:
    return quote(text, safe="")


def dig(value: Any, *path: str) -> Any:
    """Return the value at `path`, or None if any step is missing or not a map."""
    for step in path:
        if not isinstance(value, dict):
            return None
        value = value.get(step)
    return value


def maps_in(value: Any) -> list[Json]:
    """Return the maps in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def group_of(obj: Json) -> str:
    return str(obj["apiVersion"]).rpartition("/")[0]


def version_of(obj: Json) -> str:
    return str(obj["apiVersion"]).rpartition("/")[2]


def packed(value: Any, *, sort_keys: bool = False) -> bytes:
    """Return JSON in bytes that are cheap to keep. The encoder's own hold on to a large buffer."""
    option = orjson.OPT_SORT_KEYS if sort_keys else None
    return bytes(memoryview(orjson.dumps(value, option=option)))


def hash_of_spec(obj: Json) -> int:
    """Return a hash of the spec. After a restore from backup, one generation can have two."""
    try:
        return hash(orjson.dumps(obj.get("spec")))
    except orjson.JSONEncodeError:  # nested too deeply to be used
        return 0


def timestamp(moment: datetime) -> str:
    """Format a time as Kubernetes stores it."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def is_older(version: str, other: str) -> bool:
    """Whether one resourceVersion precedes another of its type. Only numbers have an order."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def nests_deeper(value: Any, levels: int) -> bool:
    """Whether `value` has more than so many maps and lists inside each other."""
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(levels):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True
