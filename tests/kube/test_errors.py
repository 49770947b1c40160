import pytest

from kubefed_py.kube import errors
from kubefed_py.kube.errors import ApiError, Cause


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        (401, {}, errors.UnauthorizedError),
        (403, {"message": "exceeded quota: pods"}, errors.ForbiddenError),
        (403, {"message": 'User "a" cannot get resource "pods"'}, errors.MissingPermissionError),
        (404, {"details": {"kind": "pods", "name": "a"}}, errors.NotFoundError),
        (404, {"details": {"kind": "namespaces", "name": "a"}}, errors.NamespaceNotFoundError),
        (404, {}, errors.TypeNotServedError),
        (409, {"reason": "Conflict"}, errors.ConflictError),
        (409, {"reason": "AlreadyExists"}, errors.AlreadyExistsError),
        (410, {}, errors.ExpiredError),
        (418, {}, ApiError),
        (422, {"message": "name: Required value"}, errors.InvalidObjectError),
        (422, {"message": "spec.selector: field is immutable"}, errors.ImmutableFieldError),
        (422, {"message": "provided port is already allocated"}, errors.AlreadyAllocatedError),
        (500, {"message": "failed to create typed patch object"}, errors.SchemaMismatchError),
        (500, {"message": "failed to prune fields"}, errors.FieldManagerError),
        (500, {"message": "etcdserver: leader changed"}, ApiError),
        (503, {"message": "failed to create typed patch object"}, ApiError),
    ],
)
def test_a_status_picks_the_most_specific_class(code, status, expected):
    assert type(ApiError.from_status(code, status)) is expected


def test_only_some_errors_may_pass_by_themselves():
    codes = [400, 401, 403, 404, 409, 410, 422, 429, 500, 503]
    transient = [code for code in codes if errors.is_transient(ApiError.from_status(code, {}))]
    assert transient == [401, 410, 429, 500, 503]


def test_an_error_about_fields_has_their_paths():
    causes = [{"field": "spec.ports[0].name", "reason": "FieldValueRequired"}, {"message": "x"}]
    error = ApiError.from_status(422, {"details": {"causes": causes}})
    assert error.causes == [Cause("spec.ports[0].name", "FieldValueRequired")]
