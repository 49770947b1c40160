import pytest

from kubefed_py.sandbox.volumes import (
    PROVISIONER,
    SELECTED_NODE,
    awaits_consumer,
    is_reclaimable,
    is_usable,
    volume_for,
)

IMMEDIATE = {"volumeBindingMode": "Immediate", "reclaimPolicy": "Delete"}
WAITING = IMMEDIATE | {"volumeBindingMode": "WaitForFirstConsumer"}
WANTED_FROM = "volume.kubernetes.io/storage-provisioner"
ASKED = {"annotations": {WANTED_FROM: PROVISIONER}}
DELETED = {"deletionTimestamp": "2030"}


def claim(metadata=None, **spec):
    return {
        "metadata": {"namespace": "shop", "name": "data", "uid": "1", **(metadata or {})},
        "spec": {
            "resources": {"requests": {"storage": "1Gi"}},
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Block",
            "storageClassName": "any",
            **spec,
        },
        "status": {"phase": "Bound" if "volumeName" in spec else "Pending"},
    }


@pytest.mark.parametrize(
    ("obj", "storage_class", "expected"),
    [
        pytest.param(claim(ASKED), IMMEDIATE, True, id="the binder has asked"),
        pytest.param(claim(), IMMEDIATE, False, id="it has not"),
        pytest.param(claim({"annotations": {WANTED_FROM: "ebs"}}), IMMEDIATE, False, id="another"),
        pytest.param(claim(ASKED), None, False, id="the class has gone"),
        pytest.param(claim(ASKED, volumeName="v"), IMMEDIATE, False, id="bound"),
        pytest.param(claim(ASKED | DELETED), IMMEDIATE, False, id="being deleted"),
    ],
)
def test_which_claims_get_a_volume(obj, storage_class, expected):
    assert (volume_for(obj, storage_class) is not None) == expected


@pytest.mark.parametrize(
    ("obj", "storage_class", "expected"),
    [
        pytest.param(claim(), WAITING, True, id="new"),
        pytest.param(claim({"annotations": {SELECTED_NODE: "a"}}), WAITING, False, id="selected"),
        pytest.param(claim(volumeName="v"), WAITING, False, id="bound"),
        pytest.param(claim(), IMMEDIATE, False, id="Immediate"),
        pytest.param(claim(), None, False, id="an unknown class"),
    ],
)
def test_which_claims_await_a_consumer(obj, storage_class, expected):
    assert awaits_consumer(obj, storage_class) == expected


def test_no_pod_starts_with_a_claim_that_is_being_deleted():
    assert is_usable(claim(volumeName="v"))
    assert not is_usable(claim(DELETED, volumeName="v"))


@pytest.mark.parametrize(
    ("policy", "phase", "changes", "expected"),
    [
        pytest.param("Delete", "Released", {}, True, id="released"),
        pytest.param("Delete", "Bound", {}, False, id="in use"),
        pytest.param("Retain", "Released", {}, False, id="retained"),
        pytest.param("Delete", "Released", {"metadata": {}}, False, id="someone else's"),
    ],
)
def test_which_volumes_go(policy, phase, changes, expected):
    volume = volume_for(claim(ASKED), IMMEDIATE | {"reclaimPolicy": policy})
    assert is_reclaimable(volume | {"status": {"phase": phase}} | changes) == expected
