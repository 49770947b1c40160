import pytest

from kubefed_py.plan import kinds

REQUESTED = {"request": "YWJj", "signerName": "example.com/a", "usages": ["client auth"]}


def signing_request(**spec):
    head = {"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest"}
    return head | {"spec": REQUESTED | spec}


@pytest.mark.parametrize(
    ("edit", "is_refused"),
    [
        pytest.param({}, False, id="the same"),
        pytest.param({"request": "YW\nJj\n"}, False, id="base64 with line breaks"),
        pytest.param({"request": "eHl6"}, True, id="another request"),
        pytest.param({"expirationSeconds": 600}, True, id="a new field"),
    ],
)
def test_an_edit_that_the_server_would_ignore_is_refused(edit, is_refused):
    live = signing_request(username="filled in by the server")
    assert bool(kinds.cannot_become(live, signing_request(**edit))) is is_refused
