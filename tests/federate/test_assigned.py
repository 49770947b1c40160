import copy
import json

import pytest

from kubefed_py.federate.assigned import drop_assigned
from kubefed_py.plan.render import LAST_APPLIED

PORTS = [
    {"port": 53, "protocol": "TCP", "nodePort": 30001},
    {"port": 53, "protocol": "UDP", "nodePort": 30002},
]
BARE = [{"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]
ADDRESSES = {"clusterIP": "10.0.0.1", "clusterIPs": ["10.0.0.1"], "healthCheckNodePort": 30003}
FAMILIES = {"ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack"}
SERVICE = {**ADDRESSES, **FAMILIES, "ports": PORTS}
TCP_PORT = {"f:ports": {'k:{"port":53,"protocol":"TCP"}': {"f:nodePort": {}}}}
NODE, CLASS = {"nodeName": "n"}, {"storageClassName": "fast"}
SAVED = {"uid": "1"}


def managed(manager, fields):
    return {"managedFields": [{"manager": manager, "fieldsV1": {"f:spec": fields}}]}


def applied(spec):
    return {"annotations": {LAST_APPLIED: json.dumps({"spec": spec})}}


CASES = {
    "written by hand": ("Service", {}, SERVICE, SERVICE, 0),
    "made by kubectl's dry run": ("Service", {"creationTimestamp": None}, SERVICE, SERVICE, 0),
    "saved with no evidence": ("Service", SAVED, SERVICE, {**FAMILIES, "ports": BARE}, 5),
    "nothing is owned": ("Service", managed("helm", {}), SERVICE, {"ports": BARE}, 0),
    "one port and the address are owned": (
        "Service",
        managed("helm", {**TCP_PORT, "f:clusterIP": {}}),
        SERVICE,
        {"clusterIP": "10.0.0.1", "ports": [PORTS[0], BARE[1]]},
        0,
    ),
    "applied with a default protocol and an empty address": (
        "Service",
        applied({"clusterIP": "", "ports": [{"port": 53, "nodePort": 30001}]}),
        SERVICE,
        {"ports": [PORTS[0], BARE[1]]},
        6,
    ),
    "pinned at the value that it had been assigned": (
        "Service",
        managed("kubectl", {}) | applied(ADDRESSES),
        ADDRESSES,
        ADDRESSES,
        0,
    ),
    "an unreadable annotation": ("Pod", {"annotations": {LAST_APPLIED: "{"}}, NODE, {}, 1),
    "a spec of the wrong shape": ("Service", SAVED, {"ports": "a"}, {"ports": "a"}, 0),
    "a chosen node": ("Pod", managed("kubectl", {"f:nodeName": {}}), NODE, NODE, 0),
    "a scheduled node": ("Pod", managed("kubectl", {}), {**NODE, "priority": 0}, {}, 0),
    "an unknown owner": ("Pod", managed("before-first-apply", {"f:nodeName": {}}), NODE, {}, 1),
    "a class in doubt": ("PersistentVolumeClaim", SAVED, CLASS, CLASS, 0),
    "a default class": (
        "PersistentVolumeClaim",
        managed("kube-controller-manager", {"f:storageClassName": {}}),
        CLASS,
        {},
        0,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_stays_and_how_many_guesses_are_named(name):
    kind, metadata, spec, expected, guesses = CASES[name]
    obj = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": copy.deepcopy(spec)}
    guessed = drop_assigned(obj).dropped
    assert (obj["spec"], len(guessed)) == (expected, guesses)


@pytest.mark.parametrize("own", [[], [{"name": "git-credentials"}]])
def test_an_account_loses_only_generated_secrets(own):
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a", **SAVED}}
    account["secrets"] = [{"name": "a-token-x7k2p"}, *own]
    assert drop_assigned(account).dropped == ['secrets[0] ({"name":"a-token-x7k2p"})']
    assert account.get("secrets") == (own or None)
