import pytest

from kubefed_py.kube.errors import TypeNotServedError
from kubefed_py.members.failures import of_watch
from kubefed_py.objects import Resource


@pytest.mark.parametrize(
    ("group", "cure"), [("autoscaling", "upgrade it"), ("example.com", "install it there")]
)
def test_the_cure_for_a_type_that_is_not_served(group, cure):
    outcome = of_watch(Resource(group, "v2", "boxes", "Box"), TypeNotServedError(404, {}))
    assert cure in outcome.message
