"""Telling an object that SOPS has encrypted, for `federate -f` and for delivery alike."""

import base64
from contextlib import suppress

from kubefed_py.api.model import FieldError, InvalidError, field_path
from kubefed_py.objects import Json, dig

MARKER = "ENC[AES256_GCM,"
"""How each encrypted value begins."""
_OPTION = "kustomize.toolkit.fluxcd.io/decrypt"
KEEP = f"or annotate the object with `{_OPTION}: disabled` to deliver the ciphertext"


def has_sops_metadata(obj: Json) -> bool:
    return bool((obj["kind"] == "Secret" and "sops" in obj) or dig(obj, "sops", "mac"))


def keeps_ciphertext(obj: Json) -> bool:
    """Whether the object is meant to reach members encrypted. As in Flux, a label counts too."""
    return any(dig(obj, "metadata", at, _OPTION) == "disabled" for at in ("labels", "annotations"))


def refuse_ciphertext(obj: Json) -> None:
    """Raise InvalidError if members would get ciphertext that the object does not ask for."""
    if keeps_ciphertext(obj):
        return
    problem = (
        "is encrypted with SOPS; deliver it with a FleetKustomization that has spec.decryption, "
        f"run `sops decrypt` first, {KEEP}"
    )
    if has_sops_metadata(obj):
        raise InvalidError(problem)
    # What a secretGenerator makes of an encrypted file has no such metadata.
    for part in ("data", "stringData") if obj["kind"] == "Secret" else ():
        for key, value in obj[part].items() if isinstance(obj.get(part), dict) else ():
            if _is_marked(str(value)):
                raise FieldError(field_path((part, key)), problem)


def _is_marked(text: str) -> bool:
    """Whether the text has an encrypted value, as it is or in base64."""
    with suppress(ValueError):
        return MARKER in text or MARKER.encode() in base64.b64decode(text)
    return False
