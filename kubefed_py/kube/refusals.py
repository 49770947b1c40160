"""A refusal in outline, for an object that may hold a secret value in any field.

The values are not known here, and a server, a policy or a webhook can quote one in any form. So
nothing is searched for and masked: only the parts that are known to hold no value are kept.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import maps_in

_NAME = r"[-.:/\w]*"
_REFUSER = re.compile(
    rf"ValidatingAdmissionPolicy '{_NAME}'(?: with binding '{_NAME}')? denied request"
    rf'|admission webhook "{_NAME}" denied the request'
    rf'|failed calling webhook "{_NAME}"'
    rf'|violates PodSecurity "{_NAME}"'
    rf"|(?:exceeded|failed) quota: {_NAME}\w"
    rf'|User "[^"]*" cannot \w+ resource "{_NAME}"'
    rf'|^namespaces "{_NAME}" not found'
)
_PHRASES = re.compile(
    r"field is immutable|already allocated|is being terminated|field not declared in schema"
    r"|(?<= )\.[.\w]+: expected (?:string|numeric|boolean|list|map)"
)
_FIELD_ERRORS = {
    "FieldValueRequired": "Required value",
    "FieldValueNotFound": "Not found",
    "FieldValueDuplicate": "Duplicate value",
    "FieldValueNotSupported": "Unsupported value",
    "FieldValueForbidden": "Forbidden",
    "FieldValueTooLong": "Too long",
    "FieldValueTooMany": "Too many",
}
_KEY = re.compile(r"\[(?![0-9]{1,2}\]).*\]", re.DOTALL)
_HINT = "the rest may quote a secret value, so ask with `kubectl --dry-run=server`"


def outline(error: ApiError) -> str:
    """Return who refused, or which fields were refused, and none of their values."""
    if refuser := _REFUSER.search(str(error)):
        return f"{refuser[0]}; {_HINT}"
    fields = (
        f"{_KEY.sub('[***]', str(cause['field']))}: "
        f"{_FIELD_ERRORS.get(str(cause.get('reason')), 'Invalid value')}"
        for cause in maps_in(error.details.get("causes"))
        if cause.get("field")
    )
    parts = dict.fromkeys([*fields, *_PHRASES.findall(str(error))])
    return f"{', '.join(parts) or f'HTTP {error.code}'}; {_HINT}"


@contextmanager
def outlined(*, when: bool) -> Iterator[None]:
    """Cut a refusal down to its outline, if the object that is written is such a one."""
    try:
        yield
    except ApiError as error:
        if when:
            error.args = (outline(error),)
        raise
