import pytest

from kubefed_py.status.stamps import Stamp, restriction


@pytest.mark.parametrize(
    ("host", "found", "paused", "expected"),
    [
        pytest.param("h", Stamp("h", "a"), False, None, id="ours"),
        pytest.param("h", None, False, None, id="no stamp allowed"),
        pytest.param("h", Stamp("h", "a"), True, "paused", id="paused"),
        pytest.param("h", Stamp("x", "a"), False, "another host", id="restored"),
        pytest.param("h", Stamp("h", "b"), False, "same cluster as the member b", id="second name"),
        pytest.param("h", Stamp("x", "b"), False, "as the member b", id="second name, restored"),
        pytest.param("", None, False, "lost its KubeFedConfig", id="no identity"),
    ],
)
def test_restriction(host, found, paused, expected):
    outcome = restriction(Stamp(host, "a"), found, paused=paused, joined="ab")
    assert outcome is None if expected is None else expected in outcome.message
