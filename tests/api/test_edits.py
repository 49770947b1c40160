import pytest

from kubefed_py.api.edits import Edit

EDIT = Edit("u1234567", 3, "T3")


@pytest.mark.parametrize(
    ("annotation", "is_lost"),
    [
        pytest.param("u1234567 10 T5", True, id="a later edit"),
        pytest.param("u1234567 4 T3", True, id="a later edit that only removed a field"),
        pytest.param(str(EDIT), False, id="this edit"),
        pytest.param("u1234567 10 T2", False, id="the object was edited since the restore"),
        pytest.param("u1234567 3 T5", False, id="only an annotation was lost"),
        pytest.param("another 10 T5", False, id="an earlier object, or another host's"),
        pytest.param(None, False, id="an older release's copy"),
        pytest.param("u1234567 ten T5", False, id="garbled"),
        pytest.param(f"u1234567 {'9' * 5000} T5", False, id="too long for a number"),
    ],
)
def test_a_copy_from_an_edit_that_the_host_has_lost(annotation, is_lost):
    assert EDIT.precedes(annotation) is is_lost


@pytest.mark.parametrize(
    ("manager", "field", "generation", "time"),
    [
        pytest.param("kubectl", "f:metadata", 3, "T3", id="a person's annotation"),
        pytest.param("kubectl", "f:metadata", 4, "T3", id="one beside an edit that removes"),
        pytest.param("kubefed", "f:status", 4, "T3", id="our status"),
        pytest.param("kubefed", "f:spec", 4, "T9", id="a delivery's new spec"),
        pytest.param("kubefed", "f:spec", 3, "T3", id="our annotation on a delivered object"),
    ],
)
def test_what_counts_as_an_edit(manager, field, generation, time):
    entry = {"manager": manager, "time": "T9", "fieldsV1": {field: {}}}
    metadata = {"uid": "u1234567-rest", "creationTimestamp": "T1", "managedFields": [entry]}
    assert Edit.latest(metadata | {"generation": generation}, EDIT) == (
        "u1234567",
        generation,
        time,
    )
