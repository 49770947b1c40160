"""`overrides[].images`: new names, tags and digests for the images of any workload."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kubefed_py.api.model import FieldError, Steps, field_path
from kubefed_py.objects import Json, dig
from kubefed_py.plan import pointers
from kubefed_py.plan.patching import Operation

EVERY_IMAGE = "*"
_DOCKER_HUB = "docker.io"
_CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")

_HOST = r"(?:[A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9](?:[-a-z0-9._]*[a-z0-9])?"
_NAME = rf"(?:{_HOST}/)?{_PART}(?:/{_PART})*"
_TAG = r"[A-Za-z0-9_][-A-Za-z0-9_.]{0,127}"
_DIGEST = r"[a-z0-9]+(?:[-+._][a-z0-9]+)*:[0-9A-Fa-f]+"
_IMAGE = re.compile(rf"({_NAME})(?::({_TAG}))?(?:@({_DIGEST}))?")
_FORMS = {
    "name": (rf"\*|{_IMAGE.pattern}", "must be an image such as nginx or ghcr.io/shop/web, or *"),
    "newName": (_NAME, "must be like example.com/shop/web; put a tag in newTag"),
    "newTag": (_TAG, "must be up to 128 letters, digits, '_', '.' and '-'"),
    "digest": (_DIGEST, "must be like sha256:HEX"),
}
_MIRROR = (rf"{_HOST}(?:/{_PART})*/?", "must be a mirror, like example.com or example.com:5000/hub")


class ImageReference(NamedTuple):
    """A reference to an image, in its parts."""

    name: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> "ImageReference | None":
        """Return the parts of `text`, or None if it is no reference, as a placeholder is not."""
        found = _IMAGE.fullmatch(text)
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        tag, digest = f":{self.tag}" if self.tag else "", f"@{self.digest}" if self.digest else ""
        return f"{self.name}{tag}{digest}"

    @property
    def location(self) -> tuple[str, str]:
        """The registry and the path that a container runtime would pull."""
        registry, slash, path = self.name.partition("/")
        is_host = registry == "localhost" or re.search("[.:A-Z]", registry)
        if not (slash and is_host):
            registry, path = _DOCKER_HUB, self.name
        if registry.lower() in (_DOCKER_HUB, f"index.{_DOCKER_HUB}"):
            return _DOCKER_HUB, path if "/" in path else f"library/{path}"
        return registry.lower(), path

    def covers(self, other: "ImageReference") -> bool:
        """Whether `other` has this name, and any tag or digest that this has."""
        return (
            self.location == other.location
            and self.tag in (None, other.tag or (None if other.digest else "latest"))
            and self.digest in (None, other.digest)
        )


class ImageRule(NamedTuple):
    """One of `images`, with its fields for one member."""

    written_at: Steps
    name: str
    new_name: str | None
    new_tag: str | None
    digest: str | None

    @classmethod
    def read(cls, written_at: Steps, fields: Json) -> "ImageRule":
        """Return the rule with these fields, which hold no variables. Raises FieldError."""
        check_fields(written_at, fields)
        return cls(written_at, fields["name"], *map(fields.get, ("newName", "newTag", "digest")))


def check_fields(written_at: Steps, fields: Json) -> None:
    """Raise FieldError if one of these fields of a rule would make an invalid image."""
    is_for_all = fields.get("name") == EVERY_IMAGE
    for name, text in fields.items():
        form, demand = _MIRROR if is_for_all and name == "newName" else _FORMS[name]
        if is_for_all and name == "digest":
            raise FieldError(field_path((*written_at, name)), "is of one image; name that, not *")
        if not re.fullmatch(form, text):
            raise FieldError(field_path((*written_at, name)), demand)


def operations(rules: Sequence[ImageRule], manifest: Json) -> Iterator[Operation]:
    """Yield a `replace` for each image of `manifest` that each rule matches, rule by rule."""
    uses = list(_uses(manifest, ()))
    for rule in rules:
        named = None if rule.name == EVERY_IMAGE else ImageReference.parse(rule.name)
        for use in uses:
            if named is None or named.covers(use.first) or named.covers(use.image):
                use.rewrite(rule)
                yield Operation(rule.written_at, "replace", use.path, str(use.image))


class _Use:
    """One field that names an image, as rule after rule rewrites it."""

    def __init__(self, path: str, image: ImageReference) -> None:
        self.path, self.image = path, image
        self.first = image
        """Rules still match this, or a mirror for the fleet would defeat a tag for one member."""
        self._upstream = image

    def rewrite(self, rule: ImageRule) -> None:
        name, tag, digest = self.image
        if rule.new_name and rule.name == EVERY_IMAGE:
            name = _mirrored(self._upstream, rule.new_name.rstrip("/"))
        elif rule.new_name:
            name, self._upstream = rule.new_name, ImageReference(rule.new_name)
        # A digest that stayed would beat the new tag.
        if rule.new_tag or rule.digest:
            tag, digest = rule.new_tag, rule.digest
        self.image = ImageReference(name, tag, digest)


def _mirrored(image: ImageReference, mirror: str) -> str:
    """Return the name with `mirror` in place of its registry, unless it is there already."""
    registry, path = image.location
    is_there = any(name.startswith(f"{mirror}/") for name in (image.name, f"{registry}/{path}"))
    return image.name if is_there else f"{mirror}/{path}"


def _uses(node: Any, path: tuple[str, ...]) -> Iterator[_Use]:
    """Yield the images of all containers and image volumes, at any depth, so in any kind."""
    if isinstance(node, list):
        for position, item in enumerate(node):
            yield from _uses(item, (*path, str(position)))
    elif isinstance(node, dict):
        within = path[-2] if len(path) > 1 and path[-1].isdecimal() else None
        if within in (*_CONTAINER_LISTS, "volumes"):
            field = ("image", "reference") if within == "volumes" else ("image",)
            if isinstance(text := dig(node, *field), str) and (image := ImageReference.parse(text)):
                yield _Use(pointers.spell((*path, *field)), image)
        for key, child in node.items():
            yield from _uses(child, (*path, key))
