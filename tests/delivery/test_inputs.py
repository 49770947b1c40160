from unittest.mock import AsyncMock

import pytest

from kubefed_py.delivery.inputs import find_crds
from kubefed_py.delivery.models import RunReason, StepError
from kubefed_py.kube.errors import ApiError


async def test_a_crd_that_is_missing_or_may_not_be_read_is_left_out():
    crd = {"metadata": {"name": "c"}}
    find = AsyncMock(side_effect=[None, ApiError.from_status(403, {}), crd])
    assert await find_crds(find, ["a", "b", "c"]) == [crd]


async def test_any_other_failure_to_read_a_crd_fails_the_build():
    find = AsyncMock(side_effect=ApiError.from_status(500, {}))
    with pytest.raises(StepError, match="cannot read CustomResourceDefinition a") as caught:
        await find_crds(find, ["a"])
    assert caught.value.reason is RunReason.BUILD_FAILED
