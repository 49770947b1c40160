"""What `federate` says of members that would get nothing."""

import pytest

from kubefed_py.federate.placement import left_out, placement_from, unmatched
from kubefed_py.plan.placement import Member

MEMBERS = [Member("cluster1", {"region": "eu"}), Member("cluster2")]


@pytest.mark.parametrize(
    ("clusters", "query", "expected"),
    [
        (["cluster1", "clustr2"], None, "no member is named clustr2; did you mean cluster2?"),
        (None, "region=ue", "--cluster-selector: matches no member"),
        (["cluster2"], None, None),
        (None, "region=eu", None),
    ],
)
def test_flags_that_match_no_member(clusters, query, expected):
    warnings = unmatched(placement_from(clusters, query), MEMBERS)
    assert [expected in each for each in warnings] == ([True] if expected else [])


@pytest.mark.parametrize(
    ("clusters", "is_warned"),
    [(["cluster1", "cluster2"], True), (None, True), (["cluster1", "absent"], False)],
)
def test_members_that_the_namespace_leaves_out(clusters, is_warned):
    spec = {"placement": placement_from(None, "region=eu")}
    namespace = {"metadata": {"name": "mon", "namespace": "mon"}, "spec": spec}
    warning = left_out(placement_from(clusters, None), namespace, MEMBERS)
    assert ("mon leaves out cluster2," in warning) if is_warned else warning is None
