"""Keeping secret values out of the errors with which a server refuses a write.

A server, a policy or a webhook can quote a value in any form, or an old one. So no value is
searched for: the parts of a message that may hold one are dropped.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from kubefed_py.kube import warnings
from kubefed_py.kube.errors import ApiError
from kubefed_py.objects import Resource
from kubefed_py.redact import MASK, SECRET_KINDS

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
# What follows these was written by a policy, a webhook or a gateway, which can quote anything.
_FREE_TEXT = re.compile(r'(denied (?:the )?request|webhook "[^"]*"|^HTTP \d+): .*', re.DOTALL)
_FIELD_VALUE = re.compile(
    r'((?:Invalid|Unsupported|Duplicate) value: )(?:"(?:[^"\\]|\\.)*"|.*)', re.DOTALL
)


def redacted_message(error: ApiError) -> str:
    """Return who refused, or which fields were refused, and none of their values."""
    if refuser := _REFUSER.search(str(error)):
        return f"{refuser[0]}; {_HINT}"
    fields = (
        f"{_KEY.sub(f'[{MASK}]', cause.path)}: {_FIELD_ERRORS.get(cause.reason, 'Invalid value')}"
        for cause in error.causes
    )
    parts = dict.fromkeys([*fields, *_PHRASES.findall(str(error))])
    return f"{', '.join(parts) or f'HTTP {error.code}'}; {_HINT}"


@contextmanager
def redacted(*, when: bool) -> Iterator[None]:
    """Redact the errors and warnings of requests, `when` any field of the object may be secret."""
    token = warnings.only_outlines.set(when or warnings.only_outlines.get())
    try:
        yield
    except ApiError as error:
        if when:
            error.args = (redacted_message(error),)
        raise
    finally:
        warnings.only_outlines.reset(token)


def without_quotations(message: str, resource: Resource) -> str:
    """Return the message of an error about a Secret, less the parts that may quote it."""
    if resource.kind not in SECRET_KINDS:
        return message
    hint = "the reason may quote the Secret, so ask with `kubectl --dry-run=server`"
    message = _FREE_TEXT.sub(rf"\1; {hint}", message)
    return _FIELD_VALUE.sub(rf"\1{MASK}", message)
