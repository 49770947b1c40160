import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api.model import is_subdomain
from kubefed_py.controlplane.contexts import context_for, name_for


@pytest.mark.parametrize(
    ("context", "name"),
    [
        ("kind-east", "kind-east"),
        ("arn:aws:eks:us-east-1:123456789012:cluster/prod", "eks-us-east-1-123456789012-prod"),
        ("arn:aws-cn:eks:cn-north-1:123456789012:cluster/A_b", "eks-cn-north-1-123456789012-a-b"),
        ("gke_shop_europe-west1-b_prod", "gke-shop-europe-west1-b-prod"),
        ("kubernetes-admin@prod", "prod"),
        ("ann@example.com@prod.us-east-1.eksctl.io", "prod.us-east-1.eksctl.io"),
        ("default/api-prod:6443/kube:admin", "default-api-prod-6443-kube-admin"),
    ],
)
def test_names(context, name):
    assert name_for(context) == name


@given(st.text())
def test_any_context_gives_a_valid_name(context):
    assert is_subdomain(name_for(context))


def test_long_names_are_cut_and_stay_apart():
    names = {name_for(f"gke_{'a' * 70}_{end}") for end in "12"}
    assert [len(name) for name in names] == [63, 63]


@pytest.mark.parametrize(
    ("servers", "expected"),
    [
        pytest.param({"prod": "b", "ann@prod": "a"}, "prod", id="its own name comes first"),
        pytest.param({"ann@prod": "b", "bob@prod": "a"}, "bob@prod", id="then its address"),
        pytest.param({"ann@prod": "b", "bob@prod": "b"}, "ann@prod", id="one cluster"),
        pytest.param({"ann@prod": "b", "bob@prod": "c"}, None, id="two clusters"),
        pytest.param({"ann@test": "a"}, None, id="another name"),
    ],
)
def test_a_members_context(servers, expected):
    assert context_for("prod", "a", servers) == expected
