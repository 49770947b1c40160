import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefed_py.api import target_names
from kubefed_py.api.model import is_subdomain
from kubefed_py.api.selectors import check_label
from kubefed_py.api.target_names import federated_name

RBAC = "rbac.authorization.k8s.io"


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("web.example-1", "web.example-1"),
        ("system:metrics-server", "system-metrics-server-2n4by765xbcmwbhcj7etvsraj7gzr3an"),
        ("system::leader-locking-x", "system-leader-locking-x-4wkfgw6mzlytgn3bnan3soi5d2c4lxoi"),
        ("Admin", "admin-yhbcjmb43g6hw2ug257v3lheagixm3ci"),
        ("日本", "x-z4vl6dc34mtmxerkod4bmp4ra6oe3gvi"),
        ("a_b", "a-b-msh2tmy3y77x5oiu46trqdyh4dpq7bdh"),
        ("a" * 29 + ":b", "a" * 29 + "-zc2tczjnylc3yus52uxv2u25ephjv5f4"),
        ("a" * 254, "a" * 30 + "-cnsjnqvbnirllc55afjjwzwykegmli7m"),
    ],
)
def test_derived_names_are_stored_and_never_change(name, stored):
    assert federated_name(name) == stored


@given(st.text(), st.text("aA:-. ", max_size=4))
def test_a_derived_name_is_unique_and_fits_anywhere(name, more):
    stored = federated_name(name)
    assert is_subdomain(stored)
    assert (stored == federated_name(name + more)) == (not more)
    if stored != name:
        check_label("a", stored, "label")
        assert target_names.may_be_derived(stored)


@pytest.mark.parametrize(
    ("group", "kind", "name", "problem"),
    [
        (RBAC, "Role", "A b,'\"\x1b\n:é", None),
        ("networking.k8s.io", "IPAddress", "2001:db8::1", None),
        *[(RBAC, "Role", name, "takes no name") for name in ("", ".", "..", "a/b", "a%3Ab")],
        (RBAC, "Role", "é" * 501, "at most 1000 bytes"),
        ("", "Namespace", "a:b", "needs a DNS name"),
        ("example.com", "Role", "a:b", "needs a DNS name"),
    ],
)
def test_which_names_a_copy_can_have(group, kind, name, problem):
    why = target_names.why_unusable(group, kind, name)
    assert problem in why if problem else why is None
