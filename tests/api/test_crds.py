import yaml

from kubefed_py import __version__
from kubefed_py.cli.crds import CRD_FOLDERS, FIELD_REFERENCE, generated_files
from kubefed_py.manifests.reader import Manifests


def crds(folder):
    return {each.obj["metadata"]["name"]: each.obj for each in Manifests.read([folder]).documents}


def lost(theirs, ours, path=""):
    """Each way in which `ours` would prune or refuse what `theirs` stores."""
    if ours is None or ours.get("type") not in (None, theirs.get("type")):
        yield path
        return
    anything = "x-kubernetes-preserve-unknown-fields"
    if ours.get(anything):
        return
    if theirs.get(anything):
        yield f"{path}.*"
    for name in set(ours.get("required", [])) - set(theirs.get("required", [])):
        yield f"{path}.{name} is newly required"
    for name, child in theirs.get("properties", {}).items():
        yield from lost(child, ours.get("properties", {}).get(name), f"{path}.{name}")
    for nested in ("items", "additionalProperties"):
        if nested in theirs:
            yield from lost(theirs[nested], ours.get(nested), f"{path}[]")


def test_the_committed_crds_chart_types_and_field_reference_are_current(pytestconfig):
    root, wanted = pytestconfig.rootpath, generated_files()
    present = {file.relative_to(root) for each in CRD_FOLDERS for file in (root / each).iterdir()}
    committed = {path: (root / path).read_text() for path in present | wanted.keys()}
    assert committed == wanted, "run `make crds`"


def test_the_field_reference_describes_every_field():
    lines = generated_files()[FIELD_REFERENCE].splitlines()
    assert any(line.startswith("| `spec.retainReplicas` | boolean |") for line in lines)
    assert [line for line in lines if line.endswith("|  |")] == [], "give these a docstring"


def test_crds_keep_kubefeds_names_and_fields(pytestconfig, shared):
    ours, reference = crds(pytestconfig.rootpath / "crds"), crds(shared / "kubefed-reference/crds")
    common = sorted(ours.keys() & reference.keys())
    assert len(common) >= 13
    losses = []
    for name in common:
        new, old = ours[name]["spec"], reference[name]["spec"]
        assert (new["group"], new["scope"]) == (old["group"], old["scope"])
        kind = new["names"]["kind"]
        derived = {"singular": kind.lower(), "listKind": f"{kind}List"}
        assert derived | old["names"] == derived | new["names"]
        (after,), (before,) = new["versions"], old["versions"]
        assert after["name"] == before["name"]
        schemas = (each["schema"]["openAPIV3Schema"] for each in (before, after))
        losses += lost(*schemas, kind)
        assert after.get("subresources", {}).keys() >= before.get("subresources", {}).keys(), name
    assert losses == []


def test_the_chart_installs_this_release(pytestconfig):
    chart = yaml.safe_load((pytestconfig.rootpath / "config/chart/Chart.yaml").read_text())
    assert chart["appVersion"] == __version__
