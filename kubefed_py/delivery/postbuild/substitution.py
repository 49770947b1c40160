"""What happens to each object after kustomize: variables, members' values and common metadata.

Variables go into parsed strings and never into YAML source, so no character of a value means
anything. The result is always a string, until `fieldtypes` gives it the type of its field.
"""

import base64
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.delivery.built import Built, Filled, describe
from kubefed_py.delivery.models import CommonMetadata, flux_option
from kubefed_py.delivery.postbuild import envsubst, member_variables
from kubefed_py.delivery.postbuild.member_variables import FILLED_LATER, OPT_OUT, USE
from kubefed_py.federate.encrypted import has_sops_metadata
from kubefed_py.manifests import scalars
from kubefed_py.manifests.parsing import Parsed, parse
from kubefed_py.objects import Json

_VARIABLE_NAME = re.compile(r"[_A-Za-z][_A-Za-z0-9]*")
_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace")}
_NOT_TEXT = re.compile("[\ud800-\udfff]")


def check_names(names: Iterable[str]) -> None:
    """Raise InvalidError for a name that no variable may have."""
    for name in names:
        if not _VARIABLE_NAME.fullmatch(name):
            raise FieldError(
                "spec.postBuild", f"{name!r} cannot be a variable; use letters, digits and _"
            )
        if member_variables.NAME.match(name):
            raise FieldError("spec.postBuild", f"{FILLED_LATER}; remove or rename {name}")


def finish(
    texts: Iterable[str],
    variables: Mapping[str, str] | None,
    common: CommonMetadata | None,
    *,
    may_be_encrypted: bool = False,
) -> list[Built]:
    """Return the objects that kustomize printed. `variables` is None without a postBuild."""
    build: list[Built] = []
    unset: dict[str, str] = {}
    for obj in map(_parse, texts):
        with _at(describe(obj)):
            _check(obj, may_be_encrypted)
            built = Built(obj, [], [], [], [])
            if variables is not None and "disabled" not in flux_option(obj, "substitute"):
                _check_encoded(obj)
                substitution = _Substitution(variables)
                built = substitution.of(obj)
                for name, field in substitution.unset.items():
                    unset.setdefault(name, f"{describe(obj)}: {field}")
            build.append(_with_metadata(built, common.to_json() if common else {}))
    if unset:
        (name, where), *others = unset.items()
        more = f" (also unset: {', '.join(other for other, _ in others)})" if others else ""
        raise InvalidError(
            f"{where}: the variable {name} is not set{more}; set it in spec.postBuild, "
            f"give it a default, write $${{{name}}} to keep the text, {OPT_OUT}"
        )
    return build


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except envsubst.BadSyntaxError as error:
        raise InvalidError(f"{where}: {error}, {OPT_OUT}") from None
    except InvalidError as error:
        raise InvalidError(f"{where}: {error}") from None


def _parse(text: str) -> Json:
    match list(parse(text)):
        case [Parsed(value=dict() as obj)]:
            return obj
    raise InvalidError("kustomize printed an object that cannot be read")


def _check(obj: Json, may_be_encrypted: bool) -> None:
    for field, shape in (("apiVersion", str), ("kind", str), ("metadata", dict)):
        if not isinstance(obj.get(field), shape):
            raise FieldError(field, "is required")
    if has_sops_metadata(obj) and not may_be_encrypted:
        raise InvalidError("is encrypted with SOPS; deliver it with a FleetKustomization")


def _check_encoded(obj: Json) -> None:
    """Refuse member variables in a Secret's data, which is encoded before they are looked for."""
    data = obj.get("data") if obj.get("kind") == "Secret" else None
    for key, value in data.items() if isinstance(data, dict) else ():
        text = ""
        with suppress(ValueError, TypeError):
            text = base64.b64decode(value).decode(errors="replace")
        if member_variables.are_in(text):
            where, cure = field_path(("data", key)), f"use a Secret's stringData, {OPT_OUT}"
            raise InvalidError(f"{where}: {FILLED_LATER}, but not in base64; {cure}")


def _with_metadata(built: Built, common: Json) -> Built:
    """Return `built` with the common labels and annotations, which replace its own."""
    metadata = built.obj["metadata"]
    for field, given in common.items():
        if not isinstance(own := metadata.get(field) or {}, dict):
            raise FieldError(f"metadata.{field}", "must be a map, to take spec.commonMetadata")
        metadata[field] = own | given
    replaced = {("metadata", field, key) for field, given in common.items() for key in given}
    return built._replace(
        per_member=[each for each in built.per_member if each[0] not in replaced],
        filled=[each for each in built.filled if each.path not in replaced],
    )


class _Part(NamedTuple):
    """A piece of a string after substitution: plain text, or what one `${...}` became."""

    text: str
    names: tuple[str, ...] = ()
    of_member: str | None = None
    """For a member variable, its spelling in a `valueTemplate`."""


class _Substitution:
    """One walk over one object. Errors name fields as the source has them, and so no value."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._per_member: list[tuple[Steps, str]] = []
        self._filled: list[Filled] = []
        self._derived: list[str] = []
        self._used: set[str] = set()
        self.unset: dict[str, str] = {}
        """The variables that lack a value, each with the first field that needs it."""

    def of(self, obj: Json) -> Built:
        obj = self._node(obj, (), ())
        return Built(obj, self._per_member, self._filled, self._derived, sorted(self._used))

    def _node(self, node: Any, path: Steps, source: Steps) -> Any:
        if isinstance(node, list):
            return [self._node(item, (*path, at), (*source, at)) for at, item in enumerate(node)]
        if isinstance(node, dict):
            return self._map(node, path, source)
        if isinstance(node, str) and "$" in node:
            with _at(field := field_path(source)):
                return self._value(node, path, field)
        return node

    def _map(self, node: Json, path: Steps, source: Steps) -> Json:
        result: Json = {}
        for written, child in node.items():
            key = written
            if "$" in written:
                with _at(field := field_path((*source, written))):
                    key = self._key(written, field)
            if key in result and not self.unset:
                field = field_path((*source, written))
                raise FieldError(field, "is the same as another key after substitution")
            result[key] = self._node(child, (*path, key), (*source, written))
        return result

    def _key(self, text: str, field: str) -> str:
        parts = list(self._parts(text, field))
        if any(part.of_member for part in parts):
            raise InvalidError(f"{FILLED_LATER}, and not in keys")
        return "".join(part.text for part in parts)

    def _value(self, text: str, path: Steps, field: str) -> str:
        parts = list(self._parts(text, field))
        value = "".join(part.text for part in parts)
        if any(part.of_member for part in parts):
            if path in _IDENTITY:
                raise InvalidError("must be the same in every member")
            template = "".join(part.of_member or part.text.replace("$", "$$") for part in parts)
            self._per_member.append((path, template))
        names = sorted({name for part in parts for name in part.names})
        # `80${n}` is no whole variable, but a port all the same.
        if names and (len(parts) == 1 or not isinstance(scalars.resolve(value), str)):
            self._filled.append(Filled(path, field, names, is_whole=len(parts) == 1))
        return value

    def _parts(self, text: str, field: str) -> Iterator[_Part]:
        at = 0
        while mark := envsubst.MARK.search(text, at):
            if at < mark.start():
                yield _Part(text[at : mark.start()])
            if mark[0] == "$$":
                part, at = _Part("$"), mark.end()
            elif (use := USE.match(text, mark.start())) and use[0][2:-1] not in self._variables:
                spelling = member_variables.in_value_template(use)
                part, at = _Part(use[0], (use[0][2:-1],), spelling), use.end()
            else:
                form, at = _form(text, mark, self._variables)
                part = _Part(self._evaluate(form, field), tuple(form.names()))
            yield part
        if at < len(text):
            yield _Part(text[at:])

    def _evaluate(self, form: envsubst.Form, field: str) -> str:
        for name in form.unset(self._variables):
            self.unset.setdefault(name, field)
        value = envsubst.evaluate(form, self._variables)
        if _NOT_TEXT.search(value):  # a Secret can hold any bytes, and a slice can split a letter
            cure = "supply it in base64, for a Secret's data or a ConfigMap's binaryData"
            raise InvalidError(f"what the variable {form.name} gives is not UTF-8 text; {cure}")
        self._used.update(form.names())
        if form.op and any(map(self._variables.get, form.names())):
            self._derived.append(value)
        return value


def _form(text: str, mark: re.Match[str], supplied: Container[str]) -> tuple[envsubst.Form, int]:
    """Return the form that begins at `mark`, and where it ends."""

    def is_of_member(name: str) -> bool:
        is_value = name.startswith(member_variables.VALUE) and name not in supplied
        return is_value or bool(member_variables.NAME.match(name))

    if not member_variables.NAME.match(text, mark.end()):
        form, end = envsubst.read_form(text, mark.start())
        if not any(map(is_of_member, form.names())):
            return form, end
    raise InvalidError(f"{FILLED_LATER}, so they take no default or operator and cannot nest")
