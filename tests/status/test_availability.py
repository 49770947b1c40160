from kubefed_py.api.codes import ClusterReason
from kubefed_py.status.availability import AvailabilityTracker, Cordon
from kubefed_py.status.cluster import Probe

UP, DOWN = Probe(ClusterReason.READY, ""), Probe(ClusterReason.NOT_REACHABLE, "")
REFUSED = Probe(ClusterReason.NOT_READY, "", refused=True)


def test_a_member_is_dead_only_while_the_fault_is_its_own():
    now = 0
    tracker = AvailabilityTracker(lambda: now)

    def probed(**verdicts):
        for name, verdict in verdicts.items():
            tracker.put(name, verdict, None, Cordon())
        return [each.dead_since for each in tracker.values()]

    assert probed(a=UP, b=UP, c=None) == [None] * 3
    assert not tracker.has_probed_all
    now = 10
    assert probed(a=DOWN, c=UP) == [10, None, None]
    now, version = 20, tracker.version
    assert probed(a=DOWN) == [10, None, None]
    assert tracker.version == version
    assert probed(b=DOWN) == [None] * 3, "most are down, so we are more likely cut off"
    now = 30
    assert probed(b=UP) == [30, None, None], "the last to come back has its full time"
    assert probed(a=REFUSED) == [None] * 3
