import io
import json

import pytest

from kubefed_py.api.model import FieldError, InvalidError, Problem
from kubefed_py.manifests import reader
from kubefed_py.manifests.reader import Manifests

A, B = ({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}} for name in "ab")
YAML_A, YAML_B = (f"apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\n" for name in "ab")
BOTH = f"{YAML_A}---\n{YAML_B}"
BARE = [{"metadata": each["metadata"]} for each in (A, B)]
LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(9))


def read(content):
    manifests = Manifests()
    manifests.add("f", content.encode() if isinstance(content, str) else content)
    return manifests


def objects(manifests):
    return [document.obj for document in manifests.documents]


SPELLINGS = {
    "BOM": BOTH.encode("utf-8-sig"),
    "files with BOMs, concatenated": f"\ufeff---\n{YAML_A}\ufeff---\n{YAML_B}",
    "UTF-16": BOTH.encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{BOTH}".encode("utf-16-be"),
    "CRLF": BOTH.replace("\n", "\r\n"),
    "empty documents": f"---\n---\n# nothing\n---\n{BOTH}---\nnull\n---",
    "directive and end marker": f"%YAML 1.1\n--- # a\n{YAML_A}...\n---\n{YAML_B}",
    "banners": f"------ kind: a ------\n\n{YAML_A}\n======\n{YAML_B}",
    "List": json.dumps({"apiVersion": "v1", "kind": "List", "items": [A, B]}),
    "nested List": json.dumps({"kind": "List", "items": [A, {"kind": "List", "items": [B]}]}),
    "empty List": f"kind: List\nitems:\n---\n{BOTH}",
    "typed list": json.dumps({"apiVersion": "v1", "kind": "PodList", "items": BARE}),
    "JSON array with tabs": json.dumps([A, B], indent="\t"),
    "JSON stream": f"{json.dumps(A)}{json.dumps(B, indent=2)}\n",
    "JSON beside YAML": f"{json.dumps(A)}\n---\n{YAML_B}",
    "flow style": f'{{"apiVersion": v1, kind: Pod, metadata: {{name: a}}}}\n---\n{YAML_B}',
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_objects(name):
    manifests = read(SPELLINGS[name])
    assert (objects(manifests), manifests.errors, manifests.warnings) == ([A, B], [], [])


BAD = {
    "syntax": ("a: 1\nb: hunter2: c\n", 2, "is not valid YAML"),
    "control character": ("a: éééééé\nb: 1\nc: \x01\n", 3, "control characters"),
    "alias without anchor": ("a: 1\npassword: *hunter2\n", 2, "has no anchor"),
    "alias of itself": ("a: &a [*a]\n", 1, "has no anchor"),
    "alias bomb": (LAUGHS, 7, "aliases expand"),
    "missing separator": (YAML_A + YAML_B, 5, "separate documents with `---`"),
    "tab": ("a:\n\tb: hunter2\n", 2, "indented with a tab"),
    "fence": ("```yaml\na: 1\n", 1, "Markdown code fence"),
    "no-break space": ("a:\u00a0hunter2\nb: 1\n", 1, "no-break space"),
    "JSON comment": ('// note\n{\n "a": 1\n}', 1, "// comment"),
    "JSON syntax among tabs": ('{\n\t"a": 1\n\t"b": 1}', 3, "is not valid JSON"),
    "Helm": ("a: 1\nb: {{ .Values.b }}\n", 2, "helm template"),
    "no kind": ("# note\napiVersion: v1\n", 2, "has no kind"),
    "prose": ("hunter2\n", 1, "is not a Kubernetes object"),
    "bad metadata": ("apiVersion: v1\nkind: Pod\nmetadata: a\n", 3, "metadata: must be a map"),
    "bad items": ("kind: List\nitems: 3\n", 2, "items: must be a list"),
    "bad item": ("kind: List\nitems:\n- kind: Pod\n", 3, "has no apiVersion"),
    "items in no list": ("items: []\nkind: Pod\n", 2, "must be List"),
    "Helm in a name": (
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a-{{ .Release.Name }}\n",
        4,
        "unrendered Helm",
    ),
    "Helm function": ('a:\n  b: {{ printf "c" }}\n', 2, "unrendered Helm"),
    "a slip beside an alert's template": ("a: '{{ $labels.x }}'\nb: c: d\n", 2, "not valid YAML"),
    "bad merge": ("<<: 1\n", 1, "only merge maps"),
    "infinity": ("a: .inf\n", 1, "put it in quotes"),
    "deep YAML": ("a: " + "[" * 101 + "]" * 101, 1, "nested over 100"),
    "deep JSON": ("[" * 101 + "]" * 101, 1, "nested over 100"),
    "very deep JSON": ("[" * 50_000, 1, "nested over 100"),
    "JSON syntax": ('{\n"a": "hunter2"\n"b": 1}', 3, "is not valid JSON"),
    "JSON past orjson's depth": ("[" * 1100 + "]" * 1100, 1, "nested over 100"),
    "JSON Infinity": ('{"é😀": "NaN",\n"b": [1,\n-Infinity\n]}', 3, "JSON does not allow"),
    "JSON overflow": ('{"a":\n1e999}', 2, "JSON does not allow"),
    "JSON NaN": ('\n{"a":\nNaN}', 3, "JSON does not allow"),
    "JSON surrogate": ('\n{"a":\n"\\ud800"}', 3, "JSON does not allow"),
    "JSON huge number": (f'{{"a":\n{"9" * 5000}}}', 2, "JSON does not allow"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_document_is_named_by_line_and_hides_no_other(name):
    text, line, problem = BAD[name]
    manifests = read(f"{YAML_A}---\n{text}\n---\n{YAML_B}")
    (error,) = manifests.errors
    assert str(error).startswith(f"f:{5 + line}: ")
    assert problem in error.message
    assert "hunter2" not in error.message
    assert objects(manifests) == [A, B]


def test_other_encodings_and_huge_files_are_refused(monkeypatch):
    assert str(*read("a: 1\nb: é".encode("latin-1")).errors).startswith("f:2: is not UTF-8")
    monkeypatch.setattr(reader, "LARGEST_FILE", 10)
    assert "split it" in str(*read(YAML_A).errors)


@pytest.mark.parametrize(
    ("text", "line"),
    [(f"{YAML_B}  name: a\n", 5), (json.dumps(A).replace('"name"', '"name": "b", "name"'), 1)],
)
def test_the_last_of_a_repeated_key_wins_with_a_warning(text, line):
    manifests = read(text)
    assert objects(manifests) == [A]
    assert str(*manifests.warnings).startswith(f"f:{line}: the key 'name' is repeated")


@pytest.mark.parametrize(
    ("text", "start", "name"),
    [
        (BOTH.replace("\n", "\r\n"), 6, 9),
        (f"{json.dumps(A, indent=1)}\n\n{json.dumps(B, indent=1)}", 9, 13),
        (
            f"kind: List\nitems:\n- {A}\n- kind: Pod\n  apiVersion: v1\n  metadata: {{name: b}}",
            4,
            6,
        ),
    ],
    ids=["YAML", "JSON stream", "List"],
)
def test_fields_know_their_lines(text, start, name):
    _, second = read(text).documents
    assert second.line() == second.line("absent", 0) == start
    assert second.where("metadata", "name") == f"f:{name}"


def test_sources_are_files_folders_and_stdin(tmp_path, monkeypatch):
    for name, text in {"2.YML": YAML_B, "1.json": json.dumps(A), "notes.txt": "?"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(YAML_A.encode())))
    manifests = Manifests.read([tmp_path / "absent", tmp_path, tmp_path / "empty", "-"])
    assert objects(manifests) == [A, B, A]
    assert [error.message for error in manifests.errors] == [
        "cannot be read: No such file or directory",
        "holds no .yaml, .yml, .json file",
    ]


def test_of_users_files_only_templates_are_refused(shared):
    manifests = Manifests.read([shared / "user-manifests"])
    refused = {int(each.source.rpartition("/")[2][:2]) for each in manifests.errors}
    taken = {int(each.source.rpartition("/")[2][:2]) for each in manifests.documents}
    assert refused == {25, 26}
    assert taken >= set(range(1, 25))


@pytest.mark.parametrize(
    ("wrong", "kept"),
    [
        pytest.param('{"a": NaN}', [A, B], id="NaN"),
        pytest.param("[" * 101 + "]" * 101, [A, B], id="deep"),
        pytest.param('{"a" 1}', [A], id="bad syntax has no known end"),
    ],
)
def test_a_wrong_value_in_a_json_stream_hides_no_other(wrong, kept):
    manifests = read(f"{json.dumps(A)}\n{wrong}\n{json.dumps(B)}\n")
    assert [document.obj for document in manifests.documents] == kept
    assert [error.line for error in manifests.errors] == [2]


def test_the_values_of_each_yaml_document_are_limited(monkeypatch):
    monkeypatch.setattr("kubefed_py.manifests.composer.MOST_VALUES", 4)
    manifests = read(f"{YAML_A}---\na:\n- [1, 2]\n- 3\n---\n{YAML_B}")
    assert [document.obj for document in manifests.documents] == [A, B]
    assert [str(error) for error in manifests.errors] == [
        "f:8: has over 4 values in one document; split it with `---`"
    ]


@pytest.mark.parametrize(("text", "lines"), [("a:{{ .Values.tag }}", [2]), ("a {{ .Labels }}", [])])
def test_helms_objects_in_valid_yaml_are_a_warning(text, lines):
    manifests = read(f"\nimage: {text}\n{YAML_A}")
    assert (len(manifests.documents), manifests.errors) == (1, [])
    assert [each.line for each in manifests.warnings if "Helm" in each.message] == lines


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        (FieldError("data.list[1]", "is wrong"), "f:7: ConfigMap a: data.list[1]: is wrong"),
        (Problem.at(("data", "a.b"), "is wrong"), "f:8: ConfigMap a: data.a.b: is wrong"),
        (InvalidError("the build failed"), "f:1: ConfigMap a: the build failed"),
        ("data: only looks like a field", "f:1: ConfigMap a data: only looks like a field"),
    ],
)
def test_the_line_of_an_error_comes_from_its_path_and_never_from_its_text(cause, said):
    manifests = Manifests()
    head = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
    manifests.add("f", head + b"data:\n  list:\n  - x\n  - z\n  a.b: c\n")
    manifests.refuse(manifests.documents[0], cause)
    assert str(*manifests.errors) == said
