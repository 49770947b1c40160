"""The age identities in a delivery's Secret, and the data key that they open in a file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import xor
from typing import TYPE_CHECKING

from kubefed_py.api.model import FieldError, InvalidError
from kubefed_py.errors import some_of
from kubefed_py.objects import Json, dig

if TYPE_CHECKING:  # pyrage is imported where it is used, as most builds decrypt nothing
    from pyrage.x25519 import Identity

FIELD = "spec.decryption.secretRef"
_SUFFIX = ".agekey"
_ADD = "`sops rotate --in-place --add-age`"
# By their field in a file's metadata, and by how their entry in Flux's Secret ends.
_OTHER_KINDS = {
    "PGP": ("pgp", ".asc"),
    "AWS KMS": ("kms", "sops.aws-kms"),
    "GCP KMS": ("gcp_kms", "sops.gcp-kms"),
    "Azure Key Vault": ("azure_kv", "sops.azure-kv"),
    "Vault": ("hc_vault", "sops.vault-token"),
    "Huawei Cloud KMS": ("hckms", None),
}
_OTHER_IDENTITIES = {
    "AGE-PLUGIN-": "a plugin's identity",
    "AGE-SECRET-KEY-PQ-": "a post-quantum identity",
    "-----BEGIN OPENSSH": "an SSH key",
    "-----BEGIN AGE": "an identity with a passphrase",
}


def identities_in(name: str, data: Mapping[str, str]) -> list[str]:
    """Return the identities in the `*.agekey` entries of a Secret. No error quotes one."""
    found = []
    for entry in sorted(each for each in data if each.endswith(_SUFFIX)):
        lines = map(str.strip, data[entry].removeprefix("\ufeff").splitlines())
        for number, line in enumerate(lines, 1):
            if line and not line.startswith("#"):
                _check_identity(line, f"Secret {name}: line {number} of {entry}")
                found.append(line)
    if found:
        return found
    others = [
        kind
        for kind, (_, end) in _OTHER_KINDS.items()
        if end and any(k.endswith(end) for k in data)
    ]
    has = f"has keys for {some_of(others)}, but only age is supported" if others else "has no key"
    cure = f"put the file of `age-keygen` in an entry whose name ends in {_SUFFIX}"
    raise FieldError(FIELD, f"Secret {name} {has}; {cure}")


def check_kinds(metadata: Json) -> None:
    """Raise InvalidError if no age identities could open the file. It needs no key."""
    groups = _groups(metadata)
    lacking = [group for group in groups if not _items(dig(group, "age"))]
    if len(groups) - len(lacking) < _threshold(metadata):
        kinds = [k for k, (f, _) in _OTHER_KINDS.items() if any(dig(g, f) for g in lacking)]
        needs = f"needs a key of {some_of(kinds)}" if kinds else "names no key"
        raise InvalidError(f"{needs}, and only age is supported; add a recipient with {_ADD}")


def data_key(metadata: Json, identities: Sequence[str]) -> bytes:
    """Return the key of a file's values. Raises InvalidError."""
    from pyrage.x25519 import Identity

    held = list(map(Identity.from_str, identities))
    groups = _groups(metadata)
    opened = [next(_shares(group, held), None) for group in groups]
    shares = list(filter(None, opened))
    if len(shares) >= _threshold(metadata):
        return shares[0] if len(groups) == 1 else _combined(shares)
    recipients = [
        str(dig(entry, "recipient"))
        for group, share in zip(groups, opened, strict=True)
        for entry in _items(None if share else dig(group, "age"))
    ]
    if any(str(each.to_public()) in recipients for each in held):
        raise InvalidError("its encrypted data key is damaged; restore the file")
    cure = f"add that identity to the Secret, or the Secret's recipient to the file with {_ADD}"
    own = some_of(dict.fromkeys(str(each.to_public()) for each in held))
    lack = f"only keys for {own}" if len(groups) == 1 else "the keys of too few key groups"
    raise InvalidError(f"is encrypted for {some_of(recipients)}, and {FIELD} has {lack}; {cure}")


def _check_identity(line: str, where: str) -> None:
    import pyrage

    try:
        pyrage.x25519.Identity.from_str(line)
    except pyrage.IdentityError:
        kinds = (kind for start, kind in _OTHER_IDENTITIES.items() if line.startswith(start))
        what = f"{kind}, which is not supported" if (kind := next(kinds, "")) else "no age identity"
        raise FieldError(FIELD, f"{where} is {what}; use one from `age-keygen`") from None


def _items(node: object) -> list[object]:
    """Return the items of a list in the metadata, which dotenv and INI files have as a map."""
    return list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else []


def _groups(metadata: Json) -> list[object]:
    return _items(metadata.get("key_groups")) or [metadata]


def _threshold(metadata: Json) -> int:
    """Return how many key groups it takes to open the file."""
    count, given = len(_groups(metadata)), str(metadata.get("shamir_threshold"))
    return next((n for n in range(2, count) if str(n) == given), count)


def _shares(group: object, identities: list["Identity"]) -> Iterator[bytes]:
    import pyrage

    for entry in _items(dig(group, "age")):
        with suppress(pyrage.DecryptError):
            yield pyrage.decrypt(str(dig(entry, "enc")).encode(), identities)


def _combined(shares: list[bytes]) -> bytes:
    """Return the secret of Shamir's shares, each of which ends with its x coordinate."""
    points = {share[-1]: share[:-1] for share in shares}
    terms = []
    for x, values in points.items():
        weight = reduce(_times, (_over(other, other ^ x) for other in points if other != x), 1)
        terms.append([_times(weight, value) for value in values])
    return bytes(reduce(xor, column) for column in zip(*terms, strict=False))


def _times(a: int, b: int) -> int:
    """Multiply in GF(256), as AES does."""
    product = 0
    for bit in reversed(range(8)):
        product = (product << 1) ^ (0x11B * (product >> 7)) ^ (a * (b >> bit & 1))
    return product


def _over(a: int, b: int) -> int:
    return reduce(_times, [b] * 254, a)  # b to the power of 255 is 1
