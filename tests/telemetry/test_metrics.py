from prometheus_client import REGISTRY

from kubefed_py.telemetry import metrics


def test_a_count_of_copies_loses_its_series_at_zero():
    seen = []
    for change in (1, 1, -1, -1):
        metrics.COPIES.add("leaver", "Propagated", change)
        labels = {"cluster": "leaver", "state": "Propagated"}
        seen.append(REGISTRY.get_sample_value("kubefed_copies", labels))
    assert seen == [1, 2, 1, None]
