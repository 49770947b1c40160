import pytest

from kubefed_py.api.model import InvalidError
from kubefed_py.api.selectors import parse_query

LABELS = {"app.kubernetes.io/instance": "web", "tier": "a", "blank": ""}


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        ("app.kubernetes.io/instance=web", True),
        ("tier == a, !canary", True),
        ("tier!=a", False),
        ("absent!=a", True),
        ("tier in (b, a),blank", True),
        ("tier notin (a,b)", False),
        ("blank=", True),
        ("tier=", False),
        ("tier=a,absent", False),
    ],
)
def test_queries(query, matches):
    assert parse_query(query, "-l").matches(LABELS) == matches


@pytest.mark.parametrize("query", [" ", "a=b,", "=b", "a=b=c", "a in b", "a in (b", "!a=b", "a:b"])
def test_a_bad_query_is_refused(query):
    with pytest.raises(InvalidError, match=r"^-l: "):
        parse_query(query, "-l")
