"""Finds the ciphertext in a build, and takes it out of each Secret as that Secret's source."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import Any

import orjson

from kubefed_py.api import names
from kubefed_py.api.model import FieldError, InvalidError, Steps, field_path
from kubefed_py.delivery.built import Built, describe
from kubefed_py.delivery.models import flux_option
from kubefed_py.delivery.postbuild import envsubst
from kubefed_py.delivery.postbuild.member_variables import FILLED_LATER, OPT_OUT
from kubefed_py.delivery.sops import cipher, formats, keys
from kubefed_py.delivery.sops.formats import CIPHERTEXT, EncryptedFile, FileFormat
from kubefed_py.features.sources import eligibility
from kubefed_py.federate import wrapping
from kubefed_py.federate.encrypted import KEEP, MARKER, has_sops_metadata, keeps_ciphertext
from kubefed_py.objects import Json
from kubefed_py.redact import MASK

_DATA = ("data", "stringData")  # where both have a key, the later counts
_IDENTITY = {("apiVersion",), ("kind",), ("metadata", "name")}
_SUFFIX = ".decrypted"
_LONGEST_NAME = 253
_ONLY_DATA = "encrypt with `--encrypted-regex '^(data|stringData)$'`"
_IN_BYTES = re.compile(CIPHERTEXT.pattern.encode())


class Use(Enum):
    """How kustomize reads a file."""

    OBJECTS = auto()
    ENV = auto()
    WHOLE = auto()


def decrypted_name(name: str) -> str:
    """Return the name of the host's Secret that has the plaintext of the Secret `name`."""
    if len(name + _SUFFIX) > _LONGEST_NAME:
        name = f"{name[:200].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name + _SUFFIX


class Decryptor:
    """The encrypted files of one build. Its methods raise InvalidError.

    `is_on` says whether the spec has `decryption`. With no `identities`, as in a preview, all is
    checked that can be, and nothing is decrypted.
    """

    def __init__(self, *, is_on: bool = False, identities: Sequence[str] = ()) -> None:
        self._is_on, self._identities = is_on, identities
        self._files: dict[str, EncryptedFile] = {}
        """By their text."""
        self._origins: dict[str, EncryptedFile] = {}
        """The file of each ciphertext."""
        self._envs: set[EncryptedFile] = set()
        self._plaintext: dict[EncryptedFile, dict[str, bytes]] = {}

    def add(self, name: str, content: bytes, use: Use) -> bytes:
        """Take note of a file that the build reads, and return what kustomize is to read."""
        if (file := self._read(name, content)) is None:
            return content
        for path, value in (leaf for part in file.parts for leaf in part.leaves):
            if use is Use.OBJECTS and path in _IDENTITY and str(value).startswith(MARKER):
                raise InvalidError(f"{name}: {field_path(path)}: is encrypted; {_ONLY_DATA}")
        if use is not Use.ENV:
            return file.text.encode()
        if file.format is not FileFormat.DOTENV:
            cure = "encrypt it with `--input-type dotenv --output-type dotenv`"
            raise InvalidError(f"{name}: is not encrypted as a dotenv file; {cure}")
        self._envs.add(file)
        return file.without_metadata().encode()

    def finish(self, build: Sequence[Built], *, substitutes: bool) -> list[Built]:
        """Return the build without ciphertext, but in objects that have opted out.

        `substitutes` says whether the spec has a postBuild.
        """
        finished, exempt = [], set[EncryptedFile]()
        for built in build:
            with _at(describe(built.obj)):
                if keeps_ciphertext(built.obj):
                    exempt.update(file for _, file in self._found_in(built.obj, ()))
                    if split := next(iter(exempt & self._envs), None):
                        cure = "list it under `files`, or let it be decrypted"
                        raise InvalidError(f"{split.name}: loses its data key in `envs`; {cure}")
                    finished.append(built)
                else:
                    finished.append(self._decrypted(built, substitutes))
        # What is not encrypted in a file counts too, even if no value of the file is left.
        for file in self._files.values():
            if file not in exempt:
                self._open(file)
        return finished

    def _read(self, name: str, content: bytes) -> EncryptedFile | None:
        """Return the file if it is encrypted. One that is known keeps its first name."""
        if (file := EncryptedFile.read(name, content)) is None:
            return None
        if file.text not in self._files:
            self._files[file.text] = file
            self._origins |= {found[0]: file for found in CIPHERTEXT.finditer(file.text)}
        return self._files[file.text]

    def _open(self, file: EncryptedFile) -> dict[str, bytes]:
        """Return the plaintext of each of the file's ciphertexts, or of none without a key."""
        if file not in self._plaintext:
            with _at(file.name):
                if not self._is_on:
                    raise InvalidError(f"is encrypted with SOPS; set spec.decryption, {KEEP}")
                for part in file.parts:
                    keys.check_kinds(part.metadata)
                identities = self._identities
                self._plaintext[file] = cipher.decrypt(file, identities) if identities else {}
        return self._plaintext[file]

    def _found_in(self, node: Any, path: Steps) -> Iterator[tuple[Steps, EncryptedFile]]:
        """Yield each field that has a known file's ciphertext, as it is or in base64."""
        if not self._files:
            return
        if isinstance(node, dict):
            for key, child in node.items():
                yield from self._found_in(key, path)
                yield from self._found_in(child, (*path, key))
        elif isinstance(node, list):
            for at, child in enumerate(node):
                yield from self._found_in(child, (*path, at))
        elif isinstance(node, str) and len(node) > len(MARKER):
            text = (_decoded(node) or node.encode()).decode(errors="replace")
            found = (self._origins.get(each[0]) for each in CIPHERTEXT.finditer(text))
            yield from ((path, file) for file in found if file)

    def _decrypted(self, built: Built, substitutes: bool) -> Built:
        obj = dict(built.obj)
        if has_sops_metadata(obj) and not any(self._found_in(obj.pop("sops"), ())):
            for _, file in self._found_in(obj, ()):
                self._open(file)
            raise InvalidError(f"has SOPS's metadata without a file's MAC; restore it, {KEEP}")
        is_secret = (obj["apiVersion"], obj["kind"]) == ("v1", "Secret")
        data = {part: obj.pop(part) for part in _DATA if part in obj} if is_secret else {}
        for path, file in self._found_in(obj, ()):
            self._open(file)
            raise FieldError(
                field_path(path),
                f"has an encrypted value of {file.name}, and only a Secret's data may; keep the "
                f"value in a Secret and {_ONLY_DATA}, {KEEP}",
            )
        if not self._has_ciphertext(data):
            return built._replace(obj={k: v for k, v in built.obj.items() if k in obj | data})
        wrapping.check_metadata(obj)
        if what := eligibility.never_served(obj):
            raise InvalidError(f"holds {what}, which is never decrypted for members; take it out")
        for path, _ in built.per_member:
            if path[0] in _DATA:
                cure = "move it to a Secret that has no encrypted values"
                raise FieldError(field_path(path), f"{FILLED_LATER}, but not here; {cure}")
        substitutes = substitutes and "disabled" not in flux_option(obj, "substitute")
        for _, file in self._found_in(data, ()):
            self._open(file)  # first, as a fault of the whole file is not that of one key
        values = {}
        for part, key, text in _entries(data):
            with _at(field_path((part, key))):
                values[key] = self._value(part, key, text, substitutes)
        return _with_source(built, obj, data, values if self._identities else None)

    def _has_ciphertext(self, data: Json) -> bool:
        """Whether a Secret's maps have values to decrypt."""
        for part, values in data.items():
            for key, text in values.items() if isinstance(values, dict) else ():
                content = _decoded(str(text)) or str(text).encode()
                is_marked = MARKER.encode() in content
                if is_marked and (self._is_on or self._read(field_path((part, key)), content)):
                    return True
        return any(self._found_in(data, ()))

    def _value(self, part: str, key: str, text: str, substitutes: bool) -> bytes:
        """Return the plaintext of one key of a Secret."""
        is_encoded = part == "data"
        if is_encoded and MARKER in text:
            encoded = self._filled(text.encode())
            content = _decoded(encoded.decode(errors="replace")) if self._identities else b""
        elif (content := _decoded(text) if is_encoded else text.encode()) is not None:
            if file := self._read("its value", content):
                return file.decrypted(self._open(file), key)
            if not is_encoded and MARKER.encode() in (_decoded(text) or b""):
                raise InvalidError("has an encrypted value in base64; put it under data")
            content = self._filled(content, check_variables=substitutes and not is_encoded)
        if content is None:
            raise InvalidError("must be base64; encode it, or put it under stringData")
        return content

    def _filled(self, text: bytes, *, check_variables: bool = False) -> bytes:
        """Return `text` with each ciphertext's plaintext in its place."""
        unknown = f"has ciphertext that no encrypted file has; {formats.RESTORE}, {KEEP}"

        def plaintext(found: re.Match[bytes]) -> bytes:
            if (file := self._origins.get(ciphertext := found[0].decode())) is None:
                raise InvalidError(unknown)
            value = self._open(file).get(ciphertext, b"")
            if (kind := formats.type_of(ciphertext)) not in ("str", "bytes"):
                cure = "put it in quotes with `sops edit`"
                raise InvalidError(
                    f"must be a string, and in {file.name} is of type {kind}; {cure}"
                )
            if check_variables and envsubst.MARK.search(value.decode(errors="replace")):
                raise InvalidError(
                    f"in {file.name} has a ${{ or a $$, and no variables go into encrypted text; "
                    f"write the value as it is meant, {OPT_OUT} if it is"
                )
            return formats.in_dotenv(value) if file in self._envs else value

        filled = _IN_BYTES.sub(plaintext, text)
        if MARKER.encode() in _IN_BYTES.sub(b"", text):  # cut short, as by a `delimiter`
            for file in self._files.values():  # a file that is damaged says so better
                if text.decode(errors="replace") in file.text:
                    self._open(file)
            raise InvalidError(unknown)
        return filled


def _entries(data: Json) -> Iterator[tuple[str, str, str]]:
    """Yield the map, key and text of each value of a Secret."""
    for part, values in data.items():
        if not isinstance(values, dict | None):
            raise FieldError(part, "must be a map")
        for key, text in (values or {}).items():
            if not isinstance(text, str | None):
                raise FieldError(field_path((part, key)), "must be a string; put it in quotes")
            yield part, key, text or ""


def _with_source(built: Built, obj: Json, data: Json, values: dict[str, bytes] | None) -> Built:
    """Return a Secret that follows a source. All its values go there, to change together."""
    kind = obj.get("type") or "Opaque"
    digest = hashlib.sha256(orjson.dumps([kind, data], option=orjson.OPT_SORT_KEYS)).hexdigest()
    note = {"data": {key: MASK for _, key, _ in _entries(data)}, "digest": digest[:32]}
    encoded = {key: base64.b64encode(value).decode() for key, value in (values or {}).items()}
    return built._replace(
        obj=obj,
        filled=[each for each in built.filled if each.path[0] not in _DATA],
        spec={"templateFrom": {"name": decrypted_name(str(obj["metadata"].get("name")))}},
        annotations={
            names.DECRYPTED_ANNOTATION: orjson.dumps(note, option=orjson.OPT_SORT_KEYS).decode()
        },
        decrypted=None if values is None else {"type": kind, "data": encoded},
    )


def _decoded(text: str) -> bytes | None:
    """Return the bytes that `text` has in base64, or None if it is not that."""
    with suppress(ValueError):
        return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
    return None


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"{where}: {error}") from None
