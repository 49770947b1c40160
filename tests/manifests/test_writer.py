import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from kubefed_py.manifests.reader import Manifests
from kubefed_py.manifests.writer import to_json, to_yaml, to_yaml_stream

TRAPS = ["y", "1e3", "089", "0o7", "0b-1", "12:30", "<<", "=", "", "a\n---\nb\n", "%YAML 1.1"]
TRAPS += ["a\n\n", "\n", " a\nb", "a\r\n", "\x85", "\u2028", "\ufeff", "😀", "{{ .Values.a }}"]
TEXT = st.sampled_from(TRAPS) | st.text() | st.text("01.-_exob: \n\t#")
NUMBERS = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    TEXT | NUMBERS | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
@example({trap: trap for trap in TRAPS})
@example("a\n\n")
def test_what_is_written_is_read_back(value):
    objects = [{"apiVersion": "v1", "kind": "A", "spec": value}] * 2
    stream = to_yaml_stream(objects)
    assert list(yaml.load_all(stream, yaml.CSafeLoader)) == objects
    for text in (stream, "".join(map(to_json, objects))):
        manifests = Manifests()
        manifests.add("f", text.encode())
        assert [document.obj for document in manifests.documents] == objects


@pytest.mark.parametrize("write", [to_json, to_yaml])
@pytest.mark.parametrize("odd", "\x1b\x7f\x9b\u061c\u200f\u2028\u202e\u2066", ids=ascii)
def test_control_and_bidi_characters_are_escaped(write, odd):
    value = {f"a{odd}": [odd, f"\\{odd}", f"a\n{odd}\n", f"'é{odd}"]}
    text = write(value)
    assert odd not in text
    assert "é" in text
    assert (json.loads if write is to_json else yaml.safe_load)(text) == value


@pytest.mark.parametrize(
    ("value", "text"),
    [
        pytest.param({"b": "é", "a": "y"}, 'b: é\na: "y"\n', id="order kept"),
        pytest.param({"a": "1\n2\n"}, "a: |\n  1\n  2\n", id="lines as a block"),
        pytest.param([[1]] * 2, "- - 1\n- - 1\n", id="no anchors"),
    ],
)
def test_yaml_is_readable(value, text):
    assert to_yaml(value) == text
