"""Objects to text that kubectl, and any YAML parser, reads back unchanged.

Characters that do not print are escaped. A terminal would obey some, others reorder the text around
them, and parsers take a few for line breaks.
"""

import re
from collections.abc import Iterable
from typing import Any

import orjson
import yaml

from kubefed_py.manifests import scalars

_BEYOND_ASCII = re.compile(r"[^\n -~]+")
_NEVER_FOLD = 2**30


class _Dumper(yaml.CSafeDumper):
    """A dumper that writes no anchors or aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Return the node of a string, quoted wherever a reader could take it for something else."""
    # Only double quotes can hold an escape.
    if not text.replace("\n", "").isprintable() or scalars.resolve(text) != text:
        style = '"'
    else:
        style = "|" if "\n" in text else ""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _string)


def to_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NEVER_FOLD)
    return _escaped(text)


def to_yaml_stream(objects: Iterable[Any]) -> str:
    """Return one YAML document for each object."""
    return "".join(f"---\n{to_yaml(each)}" for each in objects)


def to_json(value: Any) -> str:
    text = orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE).decode()
    return _escaped(text)


def _escaped(document: str) -> str:
    """Return the document with its unprintable characters escaped."""
    return _BEYOND_ASCII.sub(lambda found: "".join(map(_escape, found[0])), document)


def _escape(character: str) -> str:
    # No control or bidi character lies above U+FFFF, where JSON and YAML share no escape.
    is_safe = character.isprintable() or character > "\uffff"
    return character if is_safe else f"\\u{ord(character):04x}"
