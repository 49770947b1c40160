"""A FleetKustomization as the input of `render` and `validate`, with no cluster."""

import json
import subprocess

import pytest

from e2e.harness.delivery import config_map
from e2e.harness.gitserver import write
from kubefed_py.delivery.models import KUSTOMIZATIONS
from kubefed_py.manifests.reader import Manifests
from kubefed_py.objects import Key

URL = "https://git.example.com/team/fleet.git"
EAST = {
    "apiVersion": "core.kubefed.io/v1beta1",
    "kind": "KubeFedCluster",
    "metadata": {"name": "east"},
}
VARIABLES = {"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}}
SECRET = {**config_map("vars"), "kind": "Secret", "stringData": {"word": "hunter2"}}


def kustomization(name="app", url=URL, **spec):
    usual = {"interval": "1m", "prune": True, "placement": {"clusterSelector": {}}, "path": name}
    return KUSTOMIZATIONS.manifest(Key("shop", name), spec={"git": {"url": url}, **usual, **spec})


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    write(folder, {"app/a.yaml": config_map("a", v="1")})
    for command in (["init", "-q"], ["remote", "add", "origin", "git@git.example.com:team/fleet"]):
        subprocess.run(["git", "-C", folder, *command], check=True)
    return folder


@pytest.fixture
def render(kubefedctl, checkout):
    def run(documents, *flags):
        write(checkout, {"host/fleet.yaml": [EAST, *documents]})
        code, out, err = kubefedctl("render", "-f", checkout / "host/fleet.yaml", "-ojson", *flags)
        return (
            code,
            {c["metadata"]["name"]: c for c in json.loads(out or "{}").get("east", [])},
            err,
        )

    return run


def test_the_checkout_that_holds_the_file_is_built(render, checkout):
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}
    write(checkout, {"app/w.yaml": widget})
    code, copies, err = render([kustomization()])
    assert (code, copies["a"]["data"], copies["w"]["apiVersion"]) == (
        0,
        {"v": "1"},
        "example.com/v1",
    )
    assert "skipped" not in err
    assert "--source-root" not in err


def test_another_repository_needs_its_own_checkout(render, checkout, tmp_path):
    write(checkout, {"infra/b.yaml": config_map("wrong")})
    write(tmp_path, {"other/infra/b.yaml": config_map("right")})
    both = [kustomization(), kustomization("infra", "https://git.example.com/team/infra")]
    code, copies, err = render(both)
    assert (code, list(copies)) == (255, ["a"])
    assert "follows git.example.com/team/infra, but" in err
    code, copies, _ = render(both, "--source-root", f"infra={tmp_path / 'other'}")
    assert (code, list(copies)) == (0, ["a", "right"])
    assert "is built all the same" in render(both, "--source-root", checkout)[2]


def test_a_source_that_cannot_be_compared_is_named(render):
    given = kustomization(sourceRef={"kind": "GitRepository", "name": "fleet"})
    del given["spec"]["git"]
    code, _, err = render([given])
    assert (code, "is not known to be its source" in err) == (0, True)


def test_secret_variables_are_masked(render, checkout):
    write(checkout, {"app/b.yaml": config_map("b", url="db://${word}")})
    given = [kustomization(**VARIABLES), SECRET]
    code, copies, err = render(given)
    assert (code, copies["a"]["data"], copies["b"]["data"]) == (0, {"v": "1"}, {"url": "***"})
    assert "skipped" not in err
    assert render(given, "--show-secrets")[1]["b"]["data"] == {"url": "db://hunter2"}


@pytest.mark.parametrize(
    ("spec", "files", "saying"),
    [
        (VARIABLES, {}, "Secret shop/vars is not in the files"),
        ({"path": "ap"}, {}, "spec.path: 'ap' does not exist"),
        ({"prnue": True}, {}, "spec.prnue"),
        ({}, {"app/b.yaml": "a: [\n"}, "app/b.yaml"),
        ({}, {"app/b.yaml": config_map("b", {"labelz": {}})}, "metadata.labelz"),
    ],
)
def test_validate_finds_what_is_wrong_in_a_build(kubefedctl, checkout, spec, files, saying):
    write(checkout, {"fleet.yaml": [EAST, kustomization(**spec)], **files})
    code, out, _ = kubefedctl("validate", "-f", checkout / "fleet.yaml")
    assert code == 255
    assert saying in out


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_even_an_empty_build_says_whose_it_is(kubefedctl, checkout, form):
    write(checkout, {"fleet.yaml": kustomization(), "app/a.yaml": None})
    _, out, _ = kubefedctl("build", checkout, "-f", checkout / "fleet.yaml", "-o", form)
    printed = Manifests()
    printed.add("-", out.encode())
    ((_, note),) = printed.build_notes
    assert (printed.documents, printed.errors) == ([], [])
    assert json.loads(note).items() >= {"owner": "shop/app", "objects": 0}.items()
