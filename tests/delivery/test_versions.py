import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefed_py.api.model import InvalidError
from kubefed_py.delivery.source.versions import Range, parse


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("*", "0.0.0 7.1.2", "7.1.2-rc.1"),
        (">=1.0.0-0", "1.0.0-a 1.1.0 v1.2.0-rc.1", "0.9.0"),
        (">=1.0.0-0 <2", "1.5.0-rc.1 2.0.0-rc.1", "2.0.0"),
        ("1.x || >=3.0.0-0", "1.4.0 3.1.0-b", "1.4.0-b 2.0.0"),
        (">=1, != 1.3.0", "1.2.0 1.3.1", "1.3.0 1.3.0+b 1.4.0-b"),
        ("!=1.3", "1.2.9 1.4.0", "1.3.0 1.3.7"),
        ("!=1.3.x-a", "1.3.1 1.3.1-b", "1.3.1-a"),
        ("!=1.x", "0.3.0 2.0.0", "1.9.0"),
        ("=v1.2.3+a", "1.2.3+b 01.02.03", "1.2.4"),
        ("1.2", "1.2.0 1.2.9", "1.3.0"),
        (">1", "2.0.0", "1.9.0"),
        (">1.2", "1.3.0", "1.2.9"),
        (">1.2.3", "1.2.4", "1.2.3"),
        ("=<1.2", "1.2.9 0.9.0", "1.3.0"),
        ("<=1", "1.9.0", "2.0.0"),
        ("<=1.2.3", "1.2.3", "1.2.4"),
        ("<1.x", "0.9.0", "1.0.0"),
        ("=>1.2", "1.2.0", "1.1.9"),
        ("~1", "1.9.0", "2.0.0"),
        ("~>1.2.3", "1.2.9", "1.2.2 1.3.0"),
        ("~0.0.0", "5.0.0", "5.0.0-a"),
        ("~0.0", "0.0.5", "0.1.0"),
        ("^1.2", "1.9.0", "1.1.0 2.0.0"),
        ("^0.2.3", "0.2.9", "0.3.0"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0.0", "0.0.9", "0.1.0"),
        ("^0", "0.9.0", "1.0.0"),
        ("1.1 - 2 !=1.5.0 || 4 - 5.0.1", "1.1.0 2.9.0 5.0.1", "1.5.0 3.0.0 5.0.2"),
        (">=2026.01", "v2026.02.03", "2025.12.01"),
    ],
)
def test_what_a_range_admits(text, inside, outside):
    names = f"{inside} {outside}".split()
    assert [name for name in names if Range.parse(text).admits(parse(name))] == inside.split()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1 ||",
        ">=1<2",
        "1,,2",
        "1.2.3.4",
        "1x",
        "==1",
        "1-01",
        "é",
        "1  " * 150 + "?",
        "1 " * 300,
    ],
)
def test_what_is_no_range(text):
    with pytest.raises(InvalidError):
        Range.parse(text)


@pytest.mark.parametrize("text", ["latest", "V1.0.0", "1.0.0-01", "1.0.0\n", f"{2**64}.0.0"])
def test_what_is_no_version(text):
    assert parse(text) is None


def test_the_order_of_versions():
    names = "1.0.0-2 1.0.0-10 1.0.0-B 1.0.0-a 1.0.0-a.9 1.0.0-a.10 1.0.0-a.x v1 1.9 1.10.0"
    rising = names.split()
    for count, name in enumerate(rising, 1):
        assert Range.parse(">=0.0.0-0").highest(rising[:count]) == [name]
    assert Range.parse("*").highest(["1.0.0+b", "v1.0.0", "0.1.0"]) == ["1.0.0+b", "v1.0.0"]


@settings(derandomize=True, deadline=None)
@given(st.text("01.x*v-+a <>=!~^|,", max_size=12))
def test_a_range_is_refused_or_means_the_same_when_repeated(text):
    try:
        once = Range.parse(text)
    except InvalidError:
        return
    names = ["0.0.0", "0.1.0", "1.0.0-a", "1.1.1"]
    assert once.highest(names) == Range.parse(f"{text}||{text}").highest(names)
