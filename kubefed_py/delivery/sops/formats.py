"""The files that SOPS writes: YAML, JSON, dotenv and INI. A binary file is wrapped in JSON."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import orjson

from kubefed_py.api.model import InvalidError
from kubefed_py.federate.encrypted import MARKER
from kubefed_py.manifests import scalars
from kubefed_py.manifests.parsing import Unreadable, parse
from kubefed_py.manifests.writer import to_json, to_yaml
from kubefed_py.objects import Json, dig

LARGEST_FILE = 5 * 2**20
_BASE64 = "[A-Za-z0-9+/=]*"
_FIELDS = rf"data:({_BASE64}),iv:({_BASE64}),tag:({_BASE64}),type:([a-z]+)\]"
CIPHERTEXT = re.compile(re.escape(MARKER) + _FIELDS)
"""An encrypted value or comment. The groups are its data, nonce, tag and type."""
RESTORE = "restore it, and change it only with `sops edit`"

# With any quotes that a formatter has added, and the dash of a comment that is an item of a list.
_IN_TEXT = re.compile(rf"(?P<dash>- )?(?P<quote>['\"]?)(?P<value>{CIPHERTEXT.pattern})(?P=quote)")
_MERGE_KEY = re.compile(r"^([ -]*)(?:!!merge )?<<:", re.MULTILINE)
_INI_LINE = re.compile(
    r'^\[(?P<section>.*)\]$|^(?P<key>[^\s#;](?:[^=\n]*[^=\s])?) *= *(?P<value>"""(?s:.*?)"""|.*)$',
    re.MULTILINE,
)
_INI_QUOTES = re.compile(r'"""(.*)"""|`(.*)`|"([^"]*)"|(.*)', re.DOTALL)
_YAML_WORDS = {"True": "true", "False": "false", "+Inf": ".inf", "-Inf": "-.inf", "NaN": ".nan"}
_PLAIN_IN_YAML = re.compile(r"[A-Za-z/][\w./@+=-]*", re.ASCII)


class FileFormat(Enum):
    """A kind of file. Its value finds SOPS's metadata in the text."""

    JSON = re.compile(r'\A\s*\{.*"sops"\s*:\s*\{', re.DOTALL)
    YAML = re.compile(r"^sops:.*\n?(?:(?:[ \t].*)?\n|[ \t].*)*", re.MULTILINE)
    DOTENV = re.compile(r"^sops_[^=\n]+=.*\n?", re.MULTILINE)
    INI = re.compile(r"\n?^\[sops\]\n(?:(?!\[).*\n?)*", re.MULTILINE)


class Leaf(NamedTuple):
    """A value of a file, and the keys that lead to it. SOPS counts no positions in lists."""

    path: tuple[str, ...]
    value: str | int | float | bool


class EncryptedPart(NamedTuple):
    """The documents that were encrypted together, and so have one data key and one MAC."""

    metadata: Json
    leaves: list[Leaf]


@dataclass(frozen=True, eq=False)
class EncryptedFile:
    """A file that SOPS has encrypted."""

    name: str
    format: FileFormat
    text: str = field(repr=False)
    """Without a BOM or carriage returns."""
    parts: list[EncryptedPart] = field(repr=False)
    """Several only if files were joined after they were encrypted."""

    @classmethod
    def read(cls, name: str, content: bytes) -> "EncryptedFile | None":
        """Return the file, or None if it is not encrypted. Raises InvalidError if it is damaged."""
        if MARKER.encode() not in content:
            return None
        text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        found = next((each for each in FileFormat if each.value.search(text)), None)
        if found is None:
            return None
        if len(content) > LARGEST_FILE:
            limit = f"{LARGEST_FILE // 2**20} MiB"
            raise InvalidError(f"{name}: an encrypted file may have up to {limit}; split it")
        if found in (FileFormat.DOTENV, FileFormat.INI):
            parts = [_dotenv(text) if found is FileFormat.DOTENV else _ini(text)]
        else:
            parts = _documents(name, text)
        return cls(name, found, text, parts) if parts else None

    def without_metadata(self) -> str:
        return self.format.value.sub("", self.text)

    def decrypted(self, plaintext: Mapping[str, bytes], key: str) -> bytes:
        """Return the file as it was before encryption, for this key of a Secret.

        `plaintext` is by ciphertext. As in Flux, the key's extension chooses JSON or YAML.
        """
        extension = PurePosixPath(f"_{key}").suffix
        as_json, as_yaml = extension == ".json", extension in (".yaml", ".yml")
        if self.format is FileFormat.JSON:
            match self.parts[0].leaves:
                case [Leaf(("data",), str(value))] if not (as_json or as_yaml):
                    return plaintext.get(value, value.encode())
            tree = _with_plaintext(_without_sops(orjson.loads(self.text)), plaintext)
            return (to_yaml(tree) if as_yaml else to_json(tree)).encode()
        text = _IN_TEXT.sub(lambda found: self._spelled(found, plaintext), self.without_metadata())
        if self.format is FileFormat.YAML and (as_json or extension == ".dockerconfigjson"):
            first = next(parse(text), None)
            text = to_json(getattr(first, "value", None) or {})
        return text.encode(errors="surrogateescape")

    def _spelled(self, found: re.Match[str], plaintext: Mapping[str, bytes]) -> str:
        """Return what stands for a match of `_IN_TEXT` in the decrypted file."""
        ciphertext, dash = found["value"], found["dash"] or ""
        if ciphertext not in plaintext:
            return found[0]
        text = plaintext[ciphertext].decode(errors="surrogateescape")
        if self.format is FileFormat.DOTENV:
            return in_dotenv(plaintext[ciphertext]).decode(errors="surrogateescape")
        if type_of(ciphertext) == "comment":
            return f"#{text}" if dash else text.replace("\n", "\n; ")
        if self.format is FileFormat.INI:
            return _in_ini(text)
        return dash + _in_yaml(text, type_of(ciphertext))


def type_of(ciphertext: str) -> str:
    """Return the type of an encrypted value, such as `str`, `int` or `comment`."""
    return ciphertext[ciphertext.rindex(":") + 1 : -1]


def in_dotenv(value: bytes) -> bytes:
    """Return a value as the line of a dotenv file has it."""
    return value.removesuffix(b"\r").replace(b"\n", rb"\n")


def _documents(name: str, text: str) -> list[EncryptedPart]:
    parts: dict[str, EncryptedPart] = {}
    # To SOPS, << is a key like any other.
    for found in parse(_MERGE_KEY.sub(r'\1"<<":', text)):
        if isinstance(found, Unreadable):
            problem = found.without_key or found.problem
            raise InvalidError(f"{name}:{found.line}: {problem}; {RESTORE}")
        if isinstance(metadata := dig(found.value, "sops"), dict):
            part = parts.setdefault(str(metadata.get("mac")), EncryptedPart(metadata, []))
            part.leaves.extend(_leaves(_without_sops(found.value), ()))
    return list(parts.values())


def _without_sops(document: Json) -> Json:
    return {key: value for key, value in document.items() if key != "sops"}


def _leaves(node: Any, path: tuple[str, ...]) -> Iterator[Leaf]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _leaves(child, (*path, key))
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child, path)
    elif node is not None:
        yield Leaf(path, node)


def _dotenv(text: str) -> EncryptedPart:
    flat, leaves = {}, []
    for line in text.split("\n"):
        if line and not line.startswith("#"):
            key, _, value = line.partition("=")
            if key.startswith("sops_"):
                flat[key.removeprefix("sops_")] = value
            else:
                leaves.append(Leaf((key,), value.replace(r"\n", "\n")))
    return EncryptedPart(_unflattened(flat), leaves)


def _ini(text: str) -> EncryptedPart:
    flat, leaves, section = {}, [], "DEFAULT"
    for line in _INI_LINE.finditer(text):
        if line["section"] is not None:
            section = line["section"]
            continue
        quoted = _INI_QUOTES.fullmatch(line["value"])
        assert quoted
        key, value = line["key"].strip("`"), quoted[quoted.lastindex or 0]
        if section == "sops":
            flat[key] = value
        else:
            leaves.append(Leaf((section, key), value))
    return EncryptedPart(_unflattened(flat), leaves)


def _unflattened(flat: Mapping[str, str]) -> Json:
    """Return the metadata that has keys such as `age__list_0__map_enc`. Lists become maps."""
    metadata: Json = {}
    for name, value in flat.items():
        *steps, last = re.split("__list_|__map_", name)
        node = metadata
        for step in steps:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node[last] = value.replace(r"\n", "\n") if last == "enc" else value
    return metadata


def _with_plaintext(node: Any, plaintext: Mapping[str, bytes]) -> Any:
    if isinstance(node, dict):
        return {key: _with_plaintext(child, plaintext) for key, child in node.items()}
    if isinstance(node, list):
        return [_with_plaintext(child, plaintext) for child in node]
    return _typed(node, plaintext[node]) if isinstance(node, str) and node in plaintext else node


def _typed(ciphertext: str, value: bytes) -> scalars.Scalar:
    text = value.decode(errors="replace")
    return scalars.resolve(text) if type_of(ciphertext) in ("int", "float", "bool") else text


def _in_yaml(value: str, kind: str) -> str:
    """Return a value on one line, which reads the same at any indentation."""
    if kind not in ("str", "bytes"):
        return _YAML_WORDS.get(value, value)
    is_plain = _PLAIN_IN_YAML.fullmatch(value) and scalars.resolve(value) == value
    return value if is_plain else to_json(value).strip()


def _in_ini(value: str) -> str:
    if "\n" in value or "`" in value:
        return f'"""{value}"""'
    if "#" in value or ";" in value:
        return f"`{value}`"
    return value if value == value.strip() else f'"{value}"'
