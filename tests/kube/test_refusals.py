import pytest

from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.refusals import outline


@pytest.mark.parametrize(
    ("message", "field", "kept"),
    [
        pytest.param(
            'admission webhook "w.io" denied the request: hunter2',
            "hunter2",
            'admission webhook "w.io" denied the request',
            id="a webhook writes its causes too",
        ),
        pytest.param(
            "exceeded quota: compute, requested: hunter2",
            None,
            "exceeded quota: compute",
            id="quota",
        ),
        pytest.param(
            'spec.ports[0].name: Invalid value: "hunter2": field is immutable',
            "spec.ports[0].name",
            "spec.ports[0].name: Invalid value, field is immutable",
            id="a field",
        ),
        pytest.param("hunter2", "data[hunter2!]", "data[***]: Invalid value", id="a key"),
        pytest.param(
            "failed to create typed patch object: .data.pin: expected string, got &{hunter2}",
            None,
            ".data.pin: expected string",
            id="a wrong type",
        ),
        pytest.param("no PriorityClass with name hunter2", None, "HTTP 422", id="any other"),
    ],
)
def test_an_outline_keeps_only_what_holds_no_value(message, field, kept):
    error = ApiError(422, {"message": message, "details": {"causes": [{"field": field}]}})
    assert outline(error).partition("; the rest")[0] == kept
