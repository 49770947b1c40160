from datetime import UTC, datetime, timedelta

import pytest

from kubefed_py.api.names import HEARTBEAT_LEASE_NAME as HEARTBEAT
from kubefed_py.api.names import LEASE_NAME as ELECTED
from kubefed_py.api.shards import split
from kubefed_py.objects import timestamp
from kubefed_py.status.liveness import judge
from tests.builders import entry

NOW = datetime(2030, 1, 1, tzinfo=UTC)
ONE, TWO = (shard.lease_name for shard in split(2, "home"))


def ago(seconds):
    return timestamp(NOW - timedelta(seconds=seconds))


def lease(age, holder="pod", skew=0):
    """Someone has just labelled it, which is no renewal."""
    fields = [
        entry("kubefed", "spec/renewTime", time=ago(age)),
        entry("kubectl", "metadata/labels/a", time=ago(0)),
    ]
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": ago(age - skew)}
    return {"metadata": {"managedFields": fields}, "spec": spec}


SHARED = {ELECTED: lease(1, "2-shards")}


@pytest.mark.parametrize(
    ("leases", "lapsed"),
    [
        pytest.param({ELECTED: lease(15)}, [], id="renewed in time"),
        pytest.param({ELECTED: lease(16)}, [ELECTED], id="frozen"),
        pytest.param({ELECTED: lease(1, "")}, [ELECTED], id="released"),
        pytest.param({ELECTED: lease(1, skew=-3600)}, [], id="its clock is behind"),
        pytest.param({ELECTED: lease(60, skew=3600)}, [ELECTED], id="its clock is ahead"),
        pytest.param({HEARTBEAT: lease(1)}, [], id="no election"),
        pytest.param({HEARTBEAT: lease(1), ELECTED: lease(99)}, [], id="election turned off"),
        pytest.param({HEARTBEAT: lease(99), ELECTED: lease(1)}, [], id="election turned on"),
        pytest.param({HEARTBEAT: lease(20), ELECTED: lease(99)}, [HEARTBEAT], id="the last to run"),
        pytest.param({**SHARED, ONE: lease(1), TWO: lease(1)}, [], id="all shards"),
        pytest.param({**SHARED, ONE: lease(1), TWO: lease(20)}, [TWO], id="one shard frozen"),
        pytest.param({**SHARED, TWO: lease(1)}, [ONE], id="one shard never started"),
        pytest.param({ELECTED: lease(20, "2-shards")}, [ELECTED], id="no shard is one outage"),
        pytest.param({ELECTED: lease(1), TWO: lease(99)}, [], id="an earlier split"),
    ],
)
def test_outages(leases, lapsed):
    found = judge(leases, "home", NOW)
    assert ([outage.lease for outage in found.outages], found.unknown) == (lapsed, "")


def test_without_a_lease_nobody_is_called_dead():
    found = judge({}, "home", NOW)
    assert found.unknown
    assert not found.outages


def test_a_shards_outage_is_only_that_of_its_namespaces():
    found = judge({**SHARED, ONE: lease(1), TWO: lease(20)}, "home", NOW)
    names = ["", "home", *(f"team{n}" for n in range(20))]
    affected = [name for name in names if found.outage_in(name)]
    assert affected == list(filter(split(2, "home")[1].owns, names)) != []
    assert not found.within(["", "home"]).outages
