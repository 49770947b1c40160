from datetime import UTC, datetime

from kubefed_py.api.codes import ClusterReason
from kubefed_py.objects import Resource, packed
from kubefed_py.status.apis import LARGEST_LIST, ServedApis
from kubefed_py.status.cluster import Probe, cluster_status

PODS, JOBS = Resource("", "v1", "pods", "Pod"), Resource("batch", "v1", "jobs", "Job")
LISTED = ("batch/v1", "batch/v1/Job", "v1", "v1/Pod")


def stored(earlier, apis):
    probe, old = Probe(ClusterReason.READY, "ok"), {"apiVersions": earlier}
    return cluster_status(old, probe, datetime.now(UTC), apis=apis).get("apiVersions")


def test_entries_go_only_when_the_member_says_so():
    assert stored(None, None) is None
    assert stored(None, ServedApis.of([PODS, JOBS])) == LISTED
    assert stored(LISTED, None) == LISTED
    assert stored(LISTED, ServedApis.of([PODS], {"batch"})) == LISTED
    assert stored(LISTED, ServedApis.of([PODS], {"other"})) == ("v1", "v1/Pod")


def test_equal_members_share_one_list():
    assert ServedApis.of([PODS, JOBS]).entries is ServedApis.of([JOBS, PODS]).entries


def test_the_largest_group_loses_its_kinds_first():
    many = [Resource("cloud.example.com", "v1", "", f"Kind{n}") for n in range(10_000)]
    assert len(packed([each.api_version + each.kind for each in many])) > LARGEST_LIST
    assert set(ServedApis.of([*many, PODS, JOBS]).entries) == {*LISTED, "cloud.example.com/v1"}
