import pytest

from kubefed_py.kube.builtin import CONFIG_MAPS, SECRETS
from kubefed_py.kube.errors import ApiError
from kubefed_py.kube.redaction import redacted_message, without_quotations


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
    assert redacted_message(error).partition("; the rest")[0] == kept


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        pytest.param("Policy 'p' denied request: a\nhunter2", "'p' denied request;", id="policy"),
        pytest.param('webhook "w" denied the request: hunter2', '"w" denied', id="webhook"),
        pytest.param(
            'failed calling webhook "w": hunter2', 'calling webhook "w"', id="broken hook"
        ),
        pytest.param("HTTP 403: <p>hunter2</p>", "HTTP 403;", id="gateway"),
        pytest.param(
            r'type: Invalid value: "a\"hunter2": field is immutable',
            "type: Invalid value: ***: field is immutable",
            id="a field's text",
        ),
        pytest.param(
            'spec: Invalid value: {"a":"hunter2"}: no', "spec: Invalid", id="a field's map"
        ),
    ],
)
def test_a_refusal_to_write_a_secret_quotes_nothing(message, kept):
    assert kept in without_quotations(message, SECRETS)
    assert "hunter2" not in without_quotations(message, SECRETS)
    assert without_quotations(message, CONFIG_MAPS) == message
