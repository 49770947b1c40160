"""`federate -f` and `convert -f`, with no cluster and no kubeconfig."""

import json
import re

import pytest
import yaml

MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: v}\n"
FEDERATED_MAP = {
    "apiVersion": "types.kubefed.io/v1beta1",
    "kind": "FederatedConfigMap",
    "metadata": {"name": "a"},
    "spec": {
        "template": {"data": {"k": "v"}},
        "placement": {"clusterSelector": {"matchLabels": {}}},
    },
}


@pytest.fixture
def run(kubefedctl):
    def run(*arguments, stdin=""):
        code, out, err = kubefedctl(*arguments, stdin=stdin)
        return code, list(yaml.safe_load_all(out)), err

    return run


def stream(*objects):
    return "".join(f"---\n{o if isinstance(o, str) else json.dumps(o)}\n" for o in objects)


def plain(kind, name="a", version="v1", metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def test_files_folders_and_stdin_add_up(run, tmp_path):
    (tmp_path / "a.yaml").write_text(MAP)
    assert run("federate", "-f", tmp_path, "--filename=-", stdin=MAP) == (
        0,
        [FEDERATED_MAP] * 2,
        "",
    )
    _, [listing], _ = run("federate", "-f", tmp_path / "a.yaml", "-o", "json")
    assert listing == {"apiVersion": "v1", "kind": "List", "items": [FEDERATED_MAP]}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (plain("string"), "kind: 'string' is not a kind"),
        (plain("Pod", version="string"), "apiVersion: 'string'"),
        (plain("Configmap"), "write ConfigMap"),
        (plain("Pod", metadata={"namespace": " a "}), "' a ' cannot be a namespace"),
        (plain("Pod", None), "metadata.name: is required"),
        (plain("Pod", 7), "metadata.name: must be a string"),
        (plain("ConfigMap", "a:b"), "needs a DNS name"),
        (plain("Pod", metadata={"labels": {"v": 1}}), "metadata.labels.v: must be a string"),
        (plain("Service", version="serving.knative.dev/v1"), "makes copies in v1"),
        (plain("FederatedJob", version="types.kubefed.k8s.io/v1beta1"), "kubefedctl convert"),
    ],
)
def test_a_bad_document_fails_the_command_and_nothing_is_printed(run, bad, cause):
    code, objects, err = run("federate", "-f", "-", stdin=stream(bad, MAP))
    assert (code, objects) == (255, [])
    assert err.startswith("error: <stdin>:2: ")
    assert cause in err


def test_only_namespaced_kinds_get_a_namespace(run):
    definition = {"group": "x.io", "scope": "Cluster", "names": {"kind": "Zone"}}
    given = stream(
        MAP,
        plain("Namespace", "shop"),
        plain("StorageClass", version="storage.k8s.io/v1", metadata={"namespace": "stray"}),
        plain("CustomResourceDefinition", version="apiextensions.k8s.io/v1", spec=definition),
        plain("Zone", version="x.io/v1"),
    )
    code, objects, err = run("federate", "-f", "-", "-n", "web", stdin=given)
    assert [o["metadata"].get("namespace") for o in objects] == ["shop", "web", None, None, None]
    assert (code, "it needs shop, web to exist there" in err) == (0, True)
    given = stream(plain("Secret", metadata={"namespace": "other"}))
    code, _, err = run("federate", "-f", "-", "-n", "web", stdin=given)
    assert (code, "Secret a: metadata.namespace: is not web" in err) == (255, True)


@pytest.mark.parametrize(
    ("flags", "placement"),
    [
        (["--clusters=a, b", "--clusters=a"], {"clusters": [{"name": "a"}, {"name": "b"}]}),
        (["--cluster-selector=on=yes"], {"clusterSelector": {"matchLabels": {"on": "yes"}}}),
        (
            ["--cluster-selector=a in (y,x),!b"],
            {
                "clusterSelector": {
                    "matchExpressions": [
                        {"key": "a", "operator": "In", "values": ["x", "y"]},
                        {"key": "b", "operator": "DoesNotExist"},
                    ]
                }
            },
        ),
    ],
)
def test_placement(run, flags, placement):
    _, objects, _ = run("federate", "-f", "-", *flags, stdin=stream(MAP, plain("Secret")))
    assert [obj["spec"]["placement"] for obj in objects] == [placement] * 2


def test_a_pinned_value_stays_and_a_guess_is_named(run):
    spec = {"clusterIP": "10.0.0.53", "ports": [{"port": 80, "nodePort": 30080}]}
    given = stream(
        plain("Service", spec=spec), plain("Service", "b", metadata={"uid": "1"}, spec=spec)
    )
    code, objects, err = run("federate", "-f", "-", stdin=given)
    templates = [obj["spec"]["template"]["spec"] for obj in objects]
    assert (code, templates) == (0, [spec, {"ports": [{"port": 80}]}])
    lost = "spec.clusterIP (10.0.0.53), spec.ports[0].nodePort (30080)"
    assert err.startswith(f"warning: <stdin>:4: Service b loses {lost},")


def test_skipping_is_noted_and_is_no_failure(run):
    owned = plain("Pod", metadata={"ownerReferences": [{"kind": "Job", "name": "j"}]})
    code, objects, err = run("federate", "-f", "-", stdin=stream(owned, MAP))
    assert (code, objects) == (0, [FEDERATED_MAP])
    assert "warning: <stdin>:2: Pod a is skipped: it is owned by Job j" in err


def test_dependencies_are_looked_for_in_the_same_files(run):
    volumes = [{"configMap": {"name": "a"}}, {"secret": {"secretName": "tls"}}]
    given = stream(plain("Pod", spec={"volumes": volumes}), MAP)
    code, objects, err = run("federate", "-f", "-", "--with-dependencies", stdin=given)
    assert (code, objects[1]) == (0, FEDERATED_MAP)
    assert err == "warning: <stdin>:2: Pod a needs Secret tls, which is not in the files; add it\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("federate", "give a TYPE and a NAME"),
        ("federate cm", "give a TYPE and a NAME"),
        ("federate cm a -f -", "takes no TYPE"),
        ("federate cm a -t -o yaml", "pass one of them"),
        ("federate cm a -o xml", "xml"),
        ("federate -f - -n A", "cannot be a namespace"),
        ("federate -f - --overwrite", "drop --overwrite"),
        ("federate -f - --enable-type", "kubeconfig"),
        ("federate -f - --clusters a --cluster-selector b", "pass one"),
        ("federate cm a --clusters ,", "--clusters: '' is no member's name"),
        ("federate cm a --cluster-selector a>b", "--cluster-selector: 'a>b' is not"),
        ("convert", "with -f"),
    ],
)
def test_wrong_arguments(run, arguments, cause):
    code, objects, err = run(*arguments.split())
    assert (code, objects, cause in err) == (255, [], True)


def test_convert_names_the_line_and_passes_the_rest_through(run):
    old = "apiVersion: types.federation.k8s.io/v1alpha1\nkind: FederatedJob\nmetadata: {name: j}\n"
    good, bad = (f"{old}spec:\n  placement:\n    clusterNames: {n}\n" for n in ("[c]", "c"))
    code, objects, err = run("convert", "-f", "-", stdin=stream(bad, MAP, FEDERATED_MAP, good))
    assert code == 255
    assert err.startswith("error: <stdin>:7: FederatedJob j: spec.placement.clusterNames: must")
    assert objects[:2] == [yaml.safe_load(MAP), FEDERATED_MAP]
    assert objects[2]["spec"] == {"placement": {"clusters": [{"name": "c"}]}}


def test_the_storage_class_sample(run, shared):
    sample = shared / "samples" / "storageclass-list.json"
    code, objects, err = run("federate", "-f", sample)
    assert (code, objects, "kind: 'string'" in err) == (255, [], True)

    listing = json.loads(sample.read_text())
    listing |= {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClassList"}
    for number, item in enumerate(listing["items"]):
        del item["apiVersion"], item["kind"]
        item["metadata"]["name"] = f"class-{number}"
    code, objects, err = run("federate", "-f", "-", stdin=json.dumps(listing))
    assert (code, err) == (0, "")
    assert [(o["kind"], o["metadata"]) for o in objects] == [
        ("FederatedStorageClass", {"name": f"class-{number}"}) for number in range(10)
    ]
    for obj, item in zip(objects, listing["items"], strict=True):
        assert obj["spec"]["template"] == {k: v for k, v in item.items() if k != "metadata"}


# Users' files by number. The rest are current.
REFUSED = {
    11: (7, "spec.template: has no spec"),
    14: (5, "belongs to the 2018 API"),
    25: (1, "unrendered Helm template"),
    26: (1, "unrendered Helm template"),
}
CONVERTED = {
    12: ("types.kubefed.io/v1beta1", ["cluster1", "cluster2"]),
    13: ("types.kubefed.io/v1beta1", ["cluster2", "cluster1"]),
    15: ("types.kubefed.io/v1beta1", None),
    16: ("types.kubefed.io/v1beta1", None),
    17: ("scheduling.kubefed.io/v1alpha1", None),
    18: ("scheduling.kubefed.io/v1alpha1", None),
}


@pytest.mark.parametrize("number", range(1, 28))
def test_users_files(run, shared, number):
    [file] = (shared / "user-manifests").glob(f"{number:02}-*")
    converted, federated = (run(command, "-f", file) for command in ("convert", "federate"))
    helm = number in (25, 26)
    if number in REFUSED or number in CONVERTED:
        assert federated[:2] == (255, [])
        assert ("Helm" if helm else "run `kubefedctl convert`") in federated[2]
    if number in REFUSED:
        line, cause = REFUSED[number]
        assert converted[:2] == (255, [])
        assert re.match(f"error: {re.escape(str(file))}:{line}: .*{cause}", converted[2])
        return
    if number == 27:
        lists = re.split(r"^-+ resource.*", file.read_text(), flags=re.MULTILINE)[1:]
        given = [item for text in lists for item in yaml.safe_load(text)["items"]]
        assert len(given) == 6
    else:
        given = [obj for obj in yaml.safe_load_all(file.read_text()) if obj]
    if number in CONVERTED:
        given[0]["apiVersion"], clusters = CONVERTED[number]
        if clusters:
            given[0]["spec"]["placement"] = {"clusters": [{"name": name} for name in clusters]}
    else:
        kept = [obj for obj in given if obj["kind"] != "Namespace"]
        assert federated[:2] == (0, kept)
        assert federated[2].count("is left as it is") == len(kept)
        assert ("already hold its FederatedNamespace" in federated[2]) == (number == 8)
    assert converted == (0, given, "")
