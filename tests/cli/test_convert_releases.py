"""`convert`, given Flux's HelmReleases and their sources."""

import itertools
import json

import pytest

from kubefed_py.delivery.helm import values
from kubefed_py.plan.placement import Member

URL = "https://charts.example.com"
LOGIN = {"secretRef": {"name": "login"}}
OCI = {"chart": None, "chartRef": {"kind": "OCIRepository", "name": "charts"}}
PATCH = {"patch": "[]", "target": {"kind": "Deployment"}}


def source(kind="HelmRepository", namespace="shop", **spec):
    head = {"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": kind}
    usual = {} if kind == "HelmChart" else {"url": URL, "interval": "1h"}
    return {**head, "metadata": {"name": "charts", "namespace": namespace}, "spec": usual | spec}


def chart(kind="HelmRepository", namespace=None, **fields):
    reference = {"kind": kind, "name": "charts", "namespace": namespace}
    return {"chart": {"spec": {"chart": "app", "sourceRef": reference, **fields}}}


def release(name="web", version="v2", **spec):
    head = {"apiVersion": f"helm.toolkit.fluxcd.io/{version}", "kind": "HelmRelease"}
    metadata = {"name": name, "namespace": "shop", "uid": "1"}
    return {**head, "metadata": metadata, "spec": {"interval": "5m", **chart(), **spec}}


def registry(**spec):
    return source("OCIRepository", url="oci://registry.example.com/charts/app", **spec)


@pytest.fixture
def convert(kubefedctl):
    def run(*objects):
        code, out, err = kubefedctl("convert", "-f-", "-ojson", stdin=json.dumps(objects))
        return code, json.loads(out)["items"], err

    return run


def test_a_release_and_its_repository_become_one_object_in_any_order(convert):
    carried = {
        "targetNamespace": "web",
        "storageNamespace": "records",
        "suspend": True,
        "serviceAccountName": "deployer",
        "dependsOn": [{"name": "db"}],
        "valuesFrom": [{"kind": "Secret", "name": "a", "targetPath": "a.b"}],
        "commonMetadata": {"labels": {"team": "a"}},
    }
    ignore, images = [{"paths": ["/spec/replicas"]}], [{"name": "a", "newTag": "2"}]
    given = release(
        **chart(version="1.x", valuesFiles=["values.yaml"]),
        **carried,
        values={"log": ["${cluster.name}", None]},
        driftDetection={"mode": "enabled", "ignore": ignore},
        postRenderers=[{"kustomize": {"patches": [PATCH]}}, {"kustomize": {"images": images}}],
    )
    expected = {
        "apiVersion": "fleet.kubefed.io/v1alpha1",
        "kind": "FleetHelmRelease",
        "metadata": {"name": "web", "namespace": "shop"},
        "spec": {
            "chart": {"repository": URL, "name": "app", "version": "1.x", **LOGIN}
            | {"valuesFiles": ["values.yaml"]},
            "releaseName": "web-web",
            "placement": {"clusterSelector": {}},
            "interval": "5m",
            "timeout": "5m",
            "wait": True,
            "values": {"log": ["$${cluster.name}", None]},
            "patches": [PATCH],
            "images": images,
            "ignore": ignore,
            **carried,
        },
    }
    for objects in itertools.permutations([given, source(**LOGIN), source(namespace="other")]):
        code, items, _ = convert(*objects)
        assert (code, len(items)) == (0, 2)
        assert expected in items
        assert source(namespace="other") in items


IN_REGISTRY = {"repository": "oci://registry.example.com/charts", "name": "app"}
LEFT = {"sourceRef": {"kind": "OCIRepository", "name": "charts"}}


@pytest.mark.parametrize(
    ("spec", "sources", "expected", "left"),
    [
        ({}, [source(namespace=None)], {"repository": URL, "name": "app"}, 0),
        (
            chart(namespace="flux-system"),
            [source(namespace="flux-system", type="oci", url="oci://a/b", insecure=True)],
            {"repository": "oci://a/b", "name": "app", "insecure": True},
            0,
        ),
        (OCI, [registry(ref={"semver": "1.x"})], IN_REGISTRY | {"version": "1.x"}, 0),
        (OCI, [registry(ref={"tag": "1.0.0_a"})], IN_REGISTRY | {"version": "1.0.0+a"}, 0),
        (OCI, [registry()], LEFT, 1),
        (OCI, [registry(ref={"semver": "1.x", "digest": "sha256:1"})], LEFT, 1),
        (OCI, [registry(ref={"semver": "1.x"}, verify={"provider": "cosign"})], LEFT, 1),
        (
            {"chart": None, "chartRef": {"kind": "HelmChart", "name": "charts", "namespace": "a"}},
            [source("HelmChart", "a", **chart()["chart"]["spec"]), source(namespace="a")],
            {"repository": URL, "name": "app"},
            0,
        ),
        (
            chart("GitRepository", "a", version="1.x", valuesFile="a", valuesFiles=["b"]),
            [source("GitRepository", "a")],
            {"sourceRef": {"kind": "GitRepository", "name": "charts", "namespace": "a"}}
            | {"path": "app", "valuesFiles": ["a", "b"]},
            1,
        ),
        (
            chart("Bucket"),
            [],
            {"sourceRef": {"kind": "Bucket", "name": "charts"}, "path": "app"},
            0,
        ),
    ],
)
def test_the_chart_is_found(convert, spec, sources, expected, left):
    code, (ours, *others), _ = convert(release(**spec), *sources)
    assert (code, ours["spec"]["chart"], len(others)) == (0, expected, left)


def test_a_source_stays_while_another_object_names_it(convert):
    other = source("HelmChart", **chart()["chart"]["spec"])
    assert convert(release(), source(), other)[1][1:] == [source(), other]


@pytest.mark.parametrize(
    ("given", "field", "expected"),
    [
        (release(), "releaseName", "web"),
        (release(releaseName="a", targetNamespace="b"), "releaseName", "a"),
        # The example in Flux's own manual.
        (
            release("with-a-nice-object-name", targetNamespace="a-very-lengthy-target-namespace"),
            "releaseName",
            "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3",
        ),
        (release(upgrade={"disableWait": True}), "wait", None),
        (release(timeout="1m", install={"timeout": "90s"}), "timeout", "90s"),
        (
            release(kubeConfig={"secretRef": {"name": "prod-kubeconfig"}}),
            "placement",
            {"clusters": [{"name": "prod"}]},
        ),
        (
            release(
                version="v2beta1",
                postRenderers=[
                    {
                        "kustomize": {
                            "patchesJson6902": [PATCH | {"patch": []}],
                            "patchesStrategicMerge": [{"kind": "A"}],
                        }
                    }
                ],
            ),
            "patches",
            [{"patch": '{"kind": "A"}'}, PATCH],
        ),
    ],
)
def test_a_field_keeps_its_meaning(convert, given, field, expected):
    code, (ours,), _ = convert(given, source())
    assert (code, ours["spec"].get(field)) == (0, expected)


@pytest.mark.parametrize(
    ("spec", "repository", "code", "phrase"),
    [
        (chart(namespace="a"), {}, 255, "HelmRepository a/charts is not in the files; add its"),
        (OCI, {}, 255, "spec.chartRef: OCIRepository shop/charts is not in the files"),
        (chart(verify={"provider": "cosign"}), {}, 255, "signatures are not checked"),
        (
            chart(version=1.1),
            {},
            255,
            "spec.chart.spec.version: must be a string; put it in quotes",
        ),
        ({}, {"provider": "aws"}, 255, "provider aws is not supported"),
        ({}, {**LOGIN, "certSecretRef": {"name": "ca"}}, 255, "certSecretRef beside secretRef"),
        ({"install": {"disableHooks": True}}, {}, 255, "spec.install.disableHooks: is not"),
        ({"install": {"crds": "Skip"}}, {}, 255, "spec.install.crds: Skip is not"),
        ({"upgrade": {"preserveValues": True}}, {}, 255, "spec.upgrade.preserveValues: is not"),
        (
            {"instal": {}},
            {},
            255,
            "spec.instal: is no field of a HelmRelease; did you mean install?",
        ),
        ({"vaules": {"a": 1}}, {}, 255, "did you mean values?"),
        (chart(verison="1"), {}, 255, "did you mean version?"),
        ({"zzz": 1}, {}, 255, "correct or remove it"),
        ({"kubeConfig": {"configMapRef": {"name": "a"}}}, {}, 255, "name the member in"),
        ({"upgrade": {"remediation": {"retries": 3}}}, {}, 0, "nothing is rolled back"),
        ({"upgrade": {"force": True}}, {}, 0, "spec.upgrade.force: is left out"),
        ({"test": {"enable": True}}, {}, 0, "test hooks never run"),
        ({}, {"passCredentials": True}, 0, "credentials go only to the repository"),
    ],
)
def test_what_we_lack_is_named(convert, spec, repository, code, phrase):
    ended, items, err = convert(release(**spec), source(**repository))
    assert (ended, phrase in err) == (code, True), err
    assert [each["kind"] for each in items] == ["HelmRepository" if code else "FleetHelmRelease"]
    assert phrase not in convert(release(), source())[2]


def test_escaped_values_reach_the_chart_as_they_were():
    for parts in itertools.product(["$", "${cluster.", "name", "}", "{"], repeat=5):
        given = {"a": ["".join(parts), 1]}
        assert values.for_member(values.escaped(given), Member("east")) == given
