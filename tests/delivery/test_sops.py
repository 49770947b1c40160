"""With files that the real sops has encrypted, and the real kustomize."""

import base64
import json
import re
import tempfile
from pathlib import Path

import pytest
import yaml
from pyrage.x25519 import Identity

from e2e.harness.delivery import config_map, deployment, marked
from e2e.harness.gitserver import write
from kubefed_py.api import names
from kubefed_py.api.codes import Code
from kubefed_py.api.conditions import Condition
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.kustomize.build import build as kustomize_build
from kubefed_py.delivery.models import Recipe
from kubefed_py.delivery.sops import cipher, formats, keys
from kubefed_py.delivery.sops.decryptor import Decryptor, decrypted_name
from kubefed_py.delivery.sops.formats import EncryptedFile
from kubefed_py.delivery.source.tree import Tree
from kubefed_py.errors import KubeFedError
from kubefed_py.manifests.parsing import parse
from kubefed_py.plan.sources import Source
from kubefed_py.preview.decrypted import UNCHANGED, source_of

K = "kustomization.yaml"
MARK = "hunter2"
STRANGER = Identity.generate()
YAML = """\
#cloud-config
text: hunter2 # beside
quoted: ["yes", "007", "a: b", "", " é\\u2028", "- x", "1e3"]
lines: |
  one
  two
numbers: [1, -2, 1.5, 1.0, 1.0e+21, 0.0000001, 0x10]
flags: {a: true, b: false, c: null}
when: 2024-01-02T03:04:05Z
base: &base {x: 1}
merged:
  <<: *base
list:
  # first
  - a
  # sops:enc
  - {deep: [b], key_unencrypted: c, key_secret: d}
---
second: document
"""
JSON = json.dumps({"a": MARK, "n": [1, 2.5, 1e21, True, None, ""], "m": {"k_unencrypted": 1.0}})
DOTENV = "# note\nA=hunter2\nB=two\\nlines\nC=\nD_unencrypted=x=y\nE='a b' # c\n"
INI = '; top\ntop = 1\n[s]\n; key\nk = `a#b`\nm = """a\nb"""\np_unencrypted = `x;y`\ne =\n'


def secret(name="s", metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **fields}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def decrypted(text, identities, key="key"):
    file = EncryptedFile.read("file", text.encode())
    return file.decrypted(cipher.decrypt(file, list(map(str, identities))), key)


def meaning(name, content):
    """Return what a file says, comments included, however it is laid out."""
    text = content.decode(errors="replace")
    if name.endswith(".yaml"):
        return [each.value for each in parse(text)], sorted(re.findall("#.*", text))
    if name.endswith(".ini"):
        return re.sub(" +=", " =", text).split()
    return json.loads(text) if name.endswith(".json") else content


@pytest.mark.parametrize(
    ("name", "content", "rule"),
    [
        ("a.yaml", YAML, {}),
        ("a.yaml", YAML, {"encrypted_regex": "^(text|deep)$"}),
        ("a.yaml", YAML, {"encrypted_regex": "^(text|deep)$", "mac_only_encrypted": True}),
        ("a.yaml", YAML, {"unencrypted_regex": r"^\pL{4}$"}),
        ("a.yaml", YAML, {"encrypted_suffix": "_secret"}),
        ("a.yaml", YAML, {"encrypted_comment_regex": "sops:enc"}),
        ("a.yaml", YAML, {"unencrypted_comment_regex": "sops:enc"}),
        ("a.json", JSON, {}),
        ("a.env", DOTENV, {}),
        ("a.env", DOTENV, {"mac_only_encrypted": True}),
        ("a.ini", INI, {}),
        ("a.bin", bytes(range(256)), {}),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else ascii(value[:6]),
)
def test_a_file_decrypts_as_with_sops(sops, name, content, rule):
    text = sops.encrypt(name, content, **rule)
    expected = meaning(name, sops.decrypt(name, text))
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        assert meaning(name, decrypted(saved, [STRANGER, sops.identity], name)) == expected


def test_the_key_of_a_secret_chooses_json_or_yaml(sops):
    as_json, as_yaml = sops.encrypt("a.json", '{"data": "x"}'), sops.encrypt("a.yaml", "a: [b]")
    assert decrypted(as_json, [sops.identity], "a.yaml") == b"data: x\n"
    assert json.loads(decrypted(as_yaml, [sops.identity], ".dockerconfigjson")) == {"a": ["b"]}


def without_line(start):
    return lambda text: re.sub(rf"(?m)^ *{start}.*\n", "", text)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda text: text.replace("name: s", "name: t"), "its MAC does not match"),
        (lambda text: text.replace(" a: ", " c: "), "stringData.c: has changed"),
        (lambda text: re.sub(" a: .*", f" a: {MARK}", text), "stringData.a: has changed"),
        (lambda text: text.replace(",data:", ",data:AAAA", 1), "stringData.a: has changed"),
        (lambda text: text.replace("iv:", "iv:A", 1), "stringData.a: has changed"),
        (lambda text: text.replace(",tag:", "", 1), "stringData.a: has changed"),
        (lambda text: text.replace('modified: "2', 'modified: "1'), "its MAC does not match"),
        (lambda text: text + "    mac_only_encrypted: true\n", "its MAC does not match"),
        (lambda text: text.replace("YWdl", "AAAA", 1), "data key is damaged"),
        (lambda text: text.replace("kind:", "<<<<<<< HEAD\nkind:"), "`sops edit`"),
        (without_line("b: "), "its MAC does not match"),
        (without_line("mac: "), "its MAC does not match"),
    ],
)
def test_a_changed_file_is_refused_by_name(sops, build, change, complaint):
    text = sops.manifests(secret(stringData={"a": MARK, "b": MARK}))
    with pytest.raises(KubeFedError, match=r"s\.yaml") as raised:
        build({"s.yaml": change(text)})
    assert complaint in str(raised.value)
    assert ("stringData" in str(raised.value)) == ("stringData" in complaint)
    assert MARK not in str(raised.value)


@pytest.mark.parametrize("name", ["a.yaml", "a.env"])
def test_key_groups(sops, name):
    held = [Identity.generate() for _ in range(3)]
    groups = [{"age": [str(each.to_public())]} for each in held]
    content = "a=b\n" if name == "a.env" else "a: b\n"
    text = sops.encrypt(name, content, key_groups=groups, shamir_threshold=2)
    for enough in (held, held[:2], held[1:]):
        assert decrypted(text, enough) == content.encode()
    with pytest.raises(KubeFedError, match="too few key groups"):
        decrypted(text, held[:1])


def test_other_kinds_of_key(sops, build):
    text = sops.manifests(secret(stringData={"a": MARK}))
    both = text + "    pgp: [{fp: AB, enc: x}]\n    kms: [{arn: a, enc: x}]\n"
    assert values(build({"s.yaml": both})["s"]) == {"a": MARK}
    with pytest.raises(KubeFedError, match=r"s\.yaml: needs a key of PGP, AWS KMS, and only age"):
        build({"s.yaml": both.replace("    age:", "    unknown:")}, identities=[])
    needed, held = sops.identity.to_public(), STRANGER.to_public()
    with pytest.raises(KubeFedError, match=rf"s\.yaml: is encrypted for {needed}.* for {held};"):
        build({"s.yaml": text}, identities=[STRANGER])


def test_identities_of_a_secret():
    other = Identity.generate()
    data = {"a.agekey": f"\ufeff# created\r\n\r\n{STRANGER}\r\n{other}", "b.agekey": f"{other}\n"}
    assert keys.identities_in("k", data | {"c.asc": ""}) == list(map(str, [STRANGER, other, other]))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ({"keys.txt": str(STRANGER)}, "has no key; .* ends in .agekey"),
        ({"a.asc": MARK, "sops.vault-token": MARK}, "has keys for PGP, Vault, but only age"),
        ({"a.agekey": f"#\n{MARK}"}, "line 2 of a.agekey is no age identity"),
        ({"a.agekey": f"AGE-PLUGIN-{MARK}"}, "a plugin's identity, which is not supported"),
    ],
    ids=["misnamed", "other kinds", "damaged", "plugin"],
)
def test_a_secret_without_identities(data, complaint):
    with pytest.raises(KubeFedError, match=complaint) as raised:
        keys.identities_in("k", data)
    assert MARK not in str(raised.value)


@pytest.fixture
def build(tmp_path, kustomize, sops):
    def run(files, identities=(sops.identity,), is_on=True, variables=None, **recipe):
        write(root := Path(tempfile.mkdtemp(dir=tmp_path)), files)
        decryptor = Decryptor(is_on=is_on, identities=list(map(str, identities)))
        tree = Tree(root, filtered=False)
        built = kustomize_build(tree, Recipe.parse(recipe), variables, kustomize, decryptor)
        return {each.obj["metadata"]["name"]: each for each in built}

    return run


def values(built):
    return {k: base64.b64decode(v).decode() for k, v in built.decrypted["data"].items()}


def replacement(kind, field):
    source = {"kind": "Secret", "name": "s", "fieldPath": field}
    target = {"select": {"kind": kind}, "fieldPaths": ["data.moved"], "options": {"create": True}}
    return {"source": source, "targets": [target]}


def test_every_way_into_a_secret(sops, build):
    inline = encoded(sops.encrypt("a.txt", "inline"))
    first = secret(data={"a": encoded(MARK), "empty": ""}, stringData={"b": "$$b", "a": "wins"})
    generator = {"name": "g", "envs": ["a.env", "b.env"], "files": ["f=a.bin"], "literals": ["l=1"]}
    files = {
        K: {
            "resources": ["s.yaml", "j.json", "plain.yaml"],
            "patches": [{"path": "patch.yaml"}],
            "secretGenerator": [generator],
        },
        "s.yaml": sops.manifests(first, deployment("web", "web:1"))
        + f"---\n{sops.manifests(secret('joined', stringData={'a': MARK}))}",
        "j.json": sops.encrypt(
            "j.json", json.dumps(secret("j", data={"a": encoded(MARK)})), encrypted_regex="^data$"
        ),
        "plain.yaml": [secret("p", data={"i": inline}), secret("open", stringData={"a": "b"})],
        "patch.yaml": sops.manifests(secret("p", stringData={"patched": MARK})),
        "a.env": sops.encrypt("a.env", "# note\nA=two\\nlines\n"),
        "b.env": sops.encrypt("b.env", f"\ufeffB={MARK}\r\n"),
        "a.bin": sops.encrypt("a.bin", MARK),
    }
    built = build(files)
    generated = next(name for name in built if name.startswith("g-"))
    assert {name: values(each) for name, each in built.items() if each.decrypted} == {
        "s": {"a": "wins", "b": "$$b", "empty": ""},
        "joined": {"a": MARK},
        "j": {"a": MARK},
        "p": {"i": "inline", "patched": MARK},
        generated: {"A": "two\\nlines", "B": MARK, "f": MARK, "l": "1"},
    }
    assert built["s"].obj == secret()
    assert built["s"].spec == {"templateFrom": {"name": "s.decrypted"}}
    assert built["web"].obj == deployment("web", "web:1")
    assert built["open"].obj["stringData"] == {"a": "b"}

    # All but the plaintext is the same without the key, however the files were saved.
    saved = {
        name: "\ufeff" + text.removeprefix("\ufeff").replace("\n", "\r\n")
        for name, text in files.items()
        if isinstance(text, str)
    }
    keyless = build(files | saved, identities=[])
    assert keyless == {name: each._replace(decrypted=None) for name, each in built.items()}

    # A name or a digest that stayed the same for the same value would confirm a guess.
    again = build(files | {"a.bin": sops.encrypt("a.bin", MARK)}, identities=[])
    (renamed,) = again.keys() - built.keys()
    assert again[renamed].annotations != built[generated].annotations
    assert again["s"].annotations == built["s"].annotations


def test_plaintext_goes_only_into_the_data_of_a_secret(sops, build):
    text = sops.manifests(secret(stringData={"a": MARK}))
    env = sops.encrypt("a.env", f"a={MARK}\n")
    federated = {**secret(spec={"template": {"data": {"a": MARK}}}), "kind": "FederatedSecret"}
    token = secret(type="kubernetes.io/service-account-token", stringData={"token": MARK})
    annotated = secret(metadata={"annotations": {"data": MARK}})
    moving = {"resources": ["c.yaml"], "secretGenerator": [{"name": "s", "envs": ["a.env"]}]}
    splitting = replacement("Secret", "stringData.a")
    splitting["source"]["options"] = {"delimiter": ":"}
    cases = [
        ("ConfigMap c: data.a: has an encrypted value of s.yaml", config_map("c", a=MARK)),
        ("FederatedSecret s: spec.template.data.a: has an encrypted value", federated),
        ("Secret s: metadata.annotations.data: has an encrypted value", annotated),
        ("holds a ServiceAccount's token", token),
        (
            "stringData.a: must be a string, and in s.yaml is of type int",
            secret(stringData={"a": 7}),
        ),
        ("data.a: must be base64", secret(data={"a": f"{MARK}!"})),
    ]
    cases = [(complaint, {"s.yaml": sops.manifests(obj)}) for complaint, obj in cases]
    cases += [
        (
            "s.yaml: apiVersion: is encrypted",
            {"s.yaml": sops.manifests(secret(), encrypted_regex=".")},
        ),
        (
            "ConfigMap c: data.moved: has an encrypted value of s.yaml",
            {
                K: {
                    "resources": ["s.yaml", "c.yaml"],
                    "replacements": [replacement("ConfigMap", "stringData.a")],
                }
            },
        ),
        (
            "ConfigMap c: data.moved: has an encrypted value of a.env",
            {K: {**moving, "replacements": [replacement("ConfigMap", "data.a")]}},
        ),
        (
            "data.a: has an encrypted value of a.env",
            {K: {"configMapGenerator": [{"name": "g", "envs": ["a.env"]}]}},
        ),
        (
            "has ciphertext that no encrypted file has",
            {K: {"resources": ["s.yaml"], "replacements": [splitting]}},
        ),
        ("has ciphertext that no encrypted file has", {"s.yaml": text.partition("sops:")[0]}),
        (
            "s.yaml: is not encrypted as a dotenv file",
            {K: {"secretGenerator": [{"name": "g", "envs": ["s.yaml"]}]}},
        ),
        (
            "s.yaml: an encrypted file may have up to 5 MiB",
            {"s.yaml": text + "#" * formats.LARGEST_FILE},
        ),
    ]
    for complaint, files in cases:
        others = {"s.yaml": text, "a.env": env, "c.yaml": config_map("c")} if K in files else {}
        with pytest.raises(KubeFedError, match=re.escape(complaint)) as raised:
            build(others | files)
        assert MARK not in str(raised.value)


def test_without_decryption_and_opting_out(sops, build):
    text = sops.manifests(secret(stringData={"a": MARK}))
    generating = {K: {"secretGenerator": [{"name": "g", "files": ["s.yaml"]}]}}
    for files in ({}, generating):
        with pytest.raises(KubeFedError, match=r"s\.yaml: is encrypted .* set spec\.decryption"):
            build({"s.yaml": text, **files}, identities=[], is_on=False)
    text = sops.manifests(config_map("c", marked("decrypt", "disabled"), a=MARK))
    for options in ({"identities": [STRANGER]}, {"identities": [], "is_on": False}):
        assert build({"c.yaml": text}, **options)["c"].obj == yaml.safe_load(text)


def test_variables_go_only_into_what_is_not_encrypted(sops, build):
    def built(metadata=None, **data):
        text = sops.manifests(secret("s", metadata, stringData=data), encrypted_regex="^password$")
        return build({"s.yaml": text}, variables={"user": "ada"})["s"]

    assert values(built(user="${user}", password="a$b")) == {"user": "ada", "password": "a$b"}
    with pytest.raises(KubeFedError, match="no variables go into encrypted text"):
        built(password="${user}")
    assert values(built(marked("substitute", "disabled"), password="${a}")) == {"password": "${a}"}
    with pytest.raises(KubeFedError, match=r"stringData\.user: .* for each member"):
        built(user="${CLUSTER_NAME}", password="a")


def test_a_preview_takes_the_live_source_only_for_the_same_ciphertext():
    note = json.dumps({"data": {"a": "***"}, "digest": "1"})
    spec = {"templateFrom": {"name": "s.decrypted"}, "placement": {"clusterSelector": {}}}
    obj = {"metadata": {"annotations": {names.DECRYPTED_ANNOTATION: note}}, "spec": spec}
    live, unreadable = Source("uid"), Condition(Code.WAITING_FOR_SOURCE, "")
    assert source_of(obj, obj, live) is live
    assert source_of(obj, obj, unreadable) == UNCHANGED
    assert source_of(obj, {**obj, "spec": {}}, unreadable).is_stand_in
    assert source_of(obj, {"spec": spec}, live).is_stand_in
    assert source_of({"spec": spec}, None, None) is None


def test_long_names_have_sources_of_their_own():
    first, second = (decrypted_name(f"{'a' * 252}{end}") for end in "bc")
    assert first != second
    assert len(first) <= 253


def test_a_frozen_secret_keeps_the_note_of_its_values():
    def federated(note):
        annotations = marked("ssa", "IfNotPresent")["annotations"]
        annotations[names.DECRYPTED_ANNOTATION] = note
        return {"metadata": {"annotations": annotations}, "spec": {"templateFrom": {"name": note}}}

    stored = ownership.updated(federated("new"), ownership.updated(federated("old"), None))
    assert stored["metadata"]["annotations"][names.DECRYPTED_ANNOTATION] == "old"
    assert stored["spec"] == {"templateFrom": {"name": "old"}}
