"""What happens to each object after kustomize: variables, members' values and common metadata."""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from kubefed_py.api.model import InvalidError, field_path
from kubefed_py.delivery.models import FLUX_GROUP, CommonMetadata
from kubefed_py.delivery.rules import envsubst, markers
from kubefed_py.delivery.rules.masking import masked
from kubefed_py.manifests.composer import Steps
from kubefed_py.manifests.parsing import Parsed, parse
from kubefed_py.objects import Json, dig
from kubefed_py.rules import interpolation

_VARIABLE_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_OF_MEMBER = re.compile(r"CLUSTER_NAME\b|CLUSTER_LABEL_")
# The last choice is a label key as it is, which Flux's grammar leaves free.
_PLAIN = re.compile(
    r"\$\{CLUSTER_(?:NAME|LABEL_(?P<key>[A-Za-z0-9_]+|(?:[-a-z0-9.]+/)?[-a-z0-9._]+))\}"
)
_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_OPT_OUT = f"or annotate the object with `{FLUX_GROUP}/substitute: disabled`"
_ONLY_PLAIN = (
    "${CLUSTER_NAME} and ${CLUSTER_LABEL_<KEY>} are filled in for each member after the build"
)


class Built(NamedTuple):
    """One object of a build."""

    obj: Json
    per_member: list[tuple[Steps, str]]
    """The strings that differ by member: where each is, and its `valueTemplate`."""
    derived: list[str]
    """What operators made of the variables' values, which is as secret as those."""
    used: list[str]
    """The names of the variables that went into it."""

    @classmethod
    def read(cls, row: list[Any]) -> "Built":
        """From its form in JSON."""
        return cls(row[0], [(tuple(path), template) for path, template in row[1]], *row[2:])


def describe(obj: Json) -> str:
    namespace, name = dig(obj, "metadata", "namespace"), dig(obj, "metadata", "name")
    return f"{obj.get('kind')} {f'{namespace}/' if namespace else ''}{name}"


def checked(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables as they are used."""
    for name in variables:
        if not _VARIABLE_NAME.fullmatch(name):
            raise InvalidError(
                f"spec.postBuild: {name!r} cannot be a variable; use letters, digits and _"
            )
        if _OF_MEMBER.match(name):
            raise InvalidError(f"spec.postBuild: {_ONLY_PLAIN}; remove or rename {name}")
    return {name: value.replace("\n", "") for name, value in variables.items()}


def finish(text: str, variables: Mapping[str, str], common: CommonMetadata | None) -> Built:
    """`text` is one object as kustomize printed it."""
    obj = _parse(text, "kustomize printed an object that cannot be read")
    what, stand_ins = describe(obj), _StandIns("".join([text, *variables.values()]))
    derived: list[str] = []
    used: set[str] = set()
    try:
        if "disabled" not in markers.values(obj, "substitute"):
            _check_encoded(obj)
            expanded = _expand(text, variables, stand_ins, derived, used)
            if expanded != text:
                obj = _parse(expanded, "is not valid YAML after substitution; check the values")
        _check(obj)
        for field, given in (common.to_json() if common else {}).items():
            obj["metadata"][field] = {**(obj["metadata"].get(field) or {}), **given}
        return Built(obj, list(stand_ins.take_from(obj, ())), derived, sorted(used))
    except envsubst.BadSyntaxError as error:
        raise InvalidError(f"{what}: {error}, {_OPT_OUT}") from None
    except InvalidError as error:
        raise InvalidError(f"{what}: {masked(str(error), derived)}") from None


def _parse(text: str, complaint: str) -> Json:
    is_text = not re.search("[\ud800-\udfff]", text)  # a slice can split a character
    match list(parse(text)) if is_text else []:
        case [Parsed(value=dict() as obj)]:
            return obj
    raise InvalidError(complaint)


def _check(obj: Json) -> None:
    for field, shape in (("apiVersion", str), ("kind", str), ("metadata", dict)):
        if not isinstance(obj.get(field), shape):
            raise InvalidError(f"{field}: is required")
    if (obj["kind"] == "Secret" and "sops" in obj) or dig(obj, "sops", "mac"):
        raise InvalidError("is encrypted with SOPS, which is not supported; take it out")


def _check_encoded(obj: Json) -> None:
    """A secretGenerator has encoded its values before any variable is looked for."""
    data = obj.get("data") if obj.get("kind") == "Secret" else None
    for key, value in data.items() if isinstance(data, dict) else ():
        text = ""
        with suppress(ValueError, TypeError):
            text = base64.b64decode(value).decode(errors="replace")
        if _PLAIN.search(text.replace("$$", "")):
            where, cure = field_path(("data", key)), f"use a Secret's stringData, {_OPT_OUT}"
            raise InvalidError(f"{where}: {_ONLY_PLAIN}, but not in base64; {cure}")


class _StandIns:
    """Words that carry the members' variables through YAML, whatever quotes are around them."""

    def __init__(self, text: str) -> None:
        # No text holds its own hash.
        digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
        self._stem = f"x{digest[:24]}x"
        self._word = re.compile(rf"{self._stem}([0-9]+)x")
        self._marks: list[re.Match[str]] = []

    def add(self, mark: re.Match[str]) -> str:
        self._marks.append(mark)
        return f"{self._stem}{len(self._marks) - 1}x"

    def take_from(self, node: Any, path: Steps) -> Iterator[tuple[Steps, str]]:
        """Put back what the user wrote, and yield a template for each string that had some."""
        if not (self._marks and isinstance(node, dict | list)):
            return
        for step, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
            here = (*path, step)
            if self._stem in str(step):
                raise InvalidError(f"{field_path(path)}: {_ONLY_PLAIN}, and not in keys")
            if not (isinstance(child, str) and self._stem in child):
                yield from self.take_from(child, here)
            elif here in _IDENTITY:
                raise InvalidError(f"{field_path(here)}: must be the same in every member")
            else:
                node[step] = self._word.sub(lambda word: self._marks[int(word[1])][0], child)
                yield here, self._word.sub(self._variable, child.replace("$", "$$"))

    def _variable(self, word: re.Match[str]) -> str:
        key = self._marks[int(word[1])]["key"]
        if key is None:
            return f"${{{interpolation.NAME}}}"
        return f"${{{interpolation.LABEL}{key.lower() if key.isupper() else key}}}"


def _expand(
    text: str,
    variables: Mapping[str, str],
    stand_ins: _StandIns,
    derived: list[str],
    used: set[str],
) -> str:
    """With no variables, all but the members' own is left. It adds to `derived` and `used`."""
    parts, at = [], 0
    while mark := envsubst.MARK.search(text, at):
        parts.append(text[at : mark.start()])
        if plain := _PLAIN.match(text, mark.start()):
            value, at = stand_ins.add(plain), plain.end()
        elif mark[0] == "$$":
            value, at = "$" if variables else "$$", mark.end()
        elif (read := _form(text, mark, needed=bool(variables))) and variables:
            value, at = envsubst.evaluate(read[0], variables), read[1]
            used.update(read[0].names())
            if read[0].op and any(map(variables.get, read[0].names())):
                derived.append(value)
        else:
            value, at = mark[0], mark.end()
        parts.append(value)
    return "".join([*parts, text[at:]])


def _form(text: str, mark: re.Match[str], *, needed: bool) -> tuple[envsubst.Form, int] | None:
    misuse = InvalidError(f"{_ONLY_PLAIN}, so they take no default or operator and cannot nest")
    if _OF_MEMBER.match(text, mark.end()):
        raise misuse
    try:
        form, end = envsubst.read_form(text, mark.start())
    except envsubst.BadSyntaxError:
        if needed:
            raise
        return None
    if any(map(_OF_MEMBER.match, form.names())):
        raise misuse
    return form, end
