"""`validate` against the schemas that real members publish."""

import json
from functools import partial

import yaml

from e2e.harness import custom
from e2e.harness.every_kind import cases
from e2e.harness.federated import KINDS, on
from e2e.harness.waiting import eventually
from kubefed_py.api.typeconfig import FederatedType
from kubefed_py.fields.schema import Schema
from kubefed_py.kube import openapi
from kubefed_py.kube.discovery import discover
from kubefed_py.objects import Key, Resource

FLAWED = """\
apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata: {name: web}
spec:
  placement: {clusterSelector: {}}
  template:
    spec:
      strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 1}}
      selector: {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}, creationTimestamp: null}
        spec:
          containers:
            - name: web
              imagePullPolice: Always
              resources: {limits: {cpu: 0.5, memory: 1GB}}
              env:
                - {name: A, value: a}
                - {name: A, value: b}
  overrides:
    - clusterName: FIRST
      clusterOverrides:
        - path: /spec/replicas
          value: "3"
        - {op: remove, path: /spec/selector}
    - clusterName: SECOND
      clusterOverrides:
        - {path: /apiVersion, value: apps/v1beta2}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedSecret
metadata: {name: web}
spec:
  placement: {clusters: [{name: FIRST}]}
  template:
    data: {password: hunter2}
"""


async def validate(fleet, text, *flags):
    result = await fleet.kubefedctl(
        "validate", "-f", "-", "-o", "json", *flags, stdin=text, check=False
    )
    assert "hunter2" not in result.out + result.err
    report = json.loads(result.out)
    assert bool(result.code) == bool(report["findings"] or report["unreachable"])
    return report


def expect(report, *expected):
    """Each is a line, the members, and a part of the message."""
    found = report["findings"]
    assert [(f["line"], f["members"]) for f in found] == [each[:2] for each in expected], found
    for finding, (*_, text) in zip(found, expected, strict=True):
        assert text in finding["message"]


def config_map(**template):
    spec = {"placement": {"clusterSelector": {}}, "template": template}
    return json.dumps(KINDS["ConfigMap"].federated.manifest(Key("", "web"), spec=spec))


async def test_each_flaw_has_its_line_and_its_members_and_nothing_is_written(fleet, namespace):
    first, second, third = (member.name for member in fleet.members)
    text = FLAWED.replace("FIRST", first).replace("SECOND", second)

    async def writes():
        counts = [await cluster.writes() for cluster in (fleet.host, *fleet.members)]
        kinds = ("deployments", "secrets", "federateddeployments", "federatedsecrets")
        return [count[kind] for count in counts for kind in kinds]

    await fleet.settled()
    before = await writes()
    expect(
        await validate(fleet, text, "-n", namespace),
        (15, [first, third], "did you mean imagePullPolicy?"),
        (16, [first, third], "limits.memory: must be a quantity"),
        (18, [first, third], "env[0]: has the same name as a later item"),
        (24, [first], "spec.replicas: must be an integer, not a string"),
        (25, [first], "spec.selector: is required"),
        (28, [second], "apps/v1beta2 is not served"),
        (36, [first], "data.password: must be base64"),
    )
    assert await writes() == before


async def has_schema(member, resource):
    assert Schema.find(await openapi.read(member, resource.root), resource)


async def test_each_member_s_own_schema_counts(fleet, namespace):
    first, second, third = fleet.members
    boxes = Resource(f"{namespace}.example.com", "v1", "boxes", "Box")
    kind = FederatedType.wrapping(boxes)
    spec = {"placement": on(*fleet.members), "template": {"spec": {"size": 1}}}
    box = kind.federated.manifest(Key(namespace, "web"), spec=spec)
    text = f"{json.dumps(box)}\n{json.dumps(kind.manifest('any'))}"
    await custom.install(first, custom.definition(boxes, size={"type": "integer"}))
    await custom.install(second, custom.definition(boxes, size={"type": "string"}))
    try:
        for member in (first, second):
            await eventually(partial(has_schema, member, boxes))
        findings = [(1, [third.name], "is not served")]
        if await second.minor_version() >= 24:  # OpenAPI v2 has no fields of an open spec
            findings.insert(0, (1, [second.name], "spec.size: must be a string"))
        expect(await validate(fleet, text), *findings)
    finally:
        for member in (first, second):
            await custom.uninstall(member, boxes.name)


async def test_a_member_that_refuses_us_is_named_and_hides_nothing(fleet, namespace, tmp_path):
    first, *others = (member.name for member in fleet.members)
    config = yaml.safe_load(fleet.kubeconfig.read_text())
    context = next(each["context"] for each in config["contexts"] if each["name"] == first)
    config["users"].append({"name": "expired", "user": {"token": "expired"}})
    config["contexts"].append({"name": "expired", "context": context | {"user": "expired"}})
    (tmp_path / "config").write_text(json.dumps(config))
    flags = ("-n", namespace, "--kubeconfig", tmp_path / "config")
    report = await validate(fleet, config_map(dta={}), *flags, f"--member-context={first}=expired")
    assert list(report["unreachable"]) == [first]
    expect(report, (1, others, "did you mean data?"))


async def test_a_valid_object_of_every_kind_has_no_finding(fleet, namespace):
    member, valid, documents = fleet.members[0], cases(namespace), []
    if await member.minor_version() < 33:
        # Their templates are valid only on newer servers.
        del (
            valid["statefulsets.apps"],
            valid["prioritylevelconfigurations.flowcontrol.apiserver.k8s.io"],
        )
    for served in await discover(member):
        if served.preferred and served.resource.name in valid:
            kind = FederatedType.wrapping(served.resource, f"{len(documents)}.example.com")
            spec = {"placement": on(member), "template": valid[kind.name].template}
            documents.append(kind.manifest("any"))
            documents.append(kind.federated.manifest(Key(namespace, "web"), spec=spec))
    assert len(documents) > 60
    report = await validate(fleet, json.dumps(documents))
    if await member.minor_version() in (24, 25):  # their OpenAPI v3 lacks the aggregator's group
        assert "publishes no schema for apiservices" in report["notes"].pop()
    assert report == {"findings": [], "unreachable": {}, "notes": []}, report


async def test_users_files_get_their_lines_though_their_members_are_unknown(fleet, shared):
    everyone = [member.name for member in fleet.members]
    stray, ingress = (next((shared / "user-manifests").glob(f"{n}-*")) for n in ("22", "03"))
    expect(
        await validate(fleet, stray.read_text()),
        (1, [], "namespace stars is not federated"),
        (9, everyone, "metadata.app: is not a known field"),
        (37, [], "no member is named minikube"),
        (38, [], "no member is named minikube-slave1"),
    )
    expect(
        await validate(fleet, ingress.read_text()),
        (1, [], "is not federated"),
        (13, everyone, "pathType: is required"),
        (14, everyone, "backend.serviceName: is not a known field"),
        (15, everyone, "backend.servicePort: is not a known field"),
        (18, [], "no member is named"),
        (19, [], "no member is named"),
    )
