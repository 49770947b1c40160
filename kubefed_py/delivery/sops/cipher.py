"""Decrypts the values of a file, and checks them against its MAC. No error quotes a value."""

import base64
import hashlib
import hmac
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

import re2

from kubefed_py.api.model import InvalidError, field_path
from kubefed_py.delivery.sops import keys
from kubefed_py.delivery.sops.formats import (
    CIPHERTEXT,
    RESTORE,
    EncryptedFile,
    EncryptedPart,
    Leaf,
    type_of,
)
from kubefed_py.objects import Json

# Under mac_only_encrypted the hash begins with this, so that the setting cannot be switched.
_ONLY_ENCRYPTED = hashlib.sha256(b"sops").digest()
_CHANGED = "has changed since SOPS encrypted it"
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


def decrypt(file: EncryptedFile, identities: Sequence[str]) -> dict[str, bytes]:
    """Return the plaintext of each ciphertext in the file. Raises InvalidError."""
    plaintext: dict[str, bytes] = {}
    for part in file.parts:
        key = keys.data_key(part.metadata, identities)
        plaintext |= _values(part, key)
        plaintext |= _comments(file.text, part, key)
    return plaintext


def _values(part: EncryptedPart, key: bytes) -> dict[str, bytes]:
    metadata, plaintext = part.metadata, {}
    only_encrypted = str(metadata.get("mac_only_encrypted")).lower() == "true"
    digest = hashlib.sha512(_ONLY_ENCRYPTED if only_encrypted else b"")
    for leaf in part.leaves:
        if not _is_encrypted(leaf, metadata):
            digest.update(b"" if only_encrypted else _as_hashed(leaf.value))
        elif not (CIPHERTEXT.fullmatch(text := str(leaf.value)) and type_of(text) == "comment"):
            # SOPS takes the BOM of a dotenv file for a part of its first key.
            context = _context(leaf.path)
            if (value := _opened(text, key, (context, f"\ufeff{context}"))) is None:
                raise InvalidError(f"{field_path(leaf.path)}: {_CHANGED}; {RESTORE}")
            plaintext[text] = value
            digest.update(value)
    mac = _opened(str(metadata.get("mac")), key, [str(metadata.get("lastmodified"))])
    if not hmac.compare_digest(mac or b"", digest.hexdigest().upper().encode()):
        raise InvalidError(f"its MAC does not match, so it {_CHANGED}; {RESTORE}")
    return plaintext


def _comments(text: str, part: EncryptedPart, key: bytes) -> Iterator[tuple[str, bytes]]:
    """Yield the comments' plaintext. A parser drops them, so their neighbours give their path."""
    paths = {leaf.value: leaf.path for leaf in part.leaves}
    before: tuple[str, ...] = ()
    waiting: list[str] = []
    for ciphertext in (found[0] for found in CIPHERTEXT.finditer(text)):  # the MAC is one too
        if type_of(ciphertext) == "comment":
            waiting.append(ciphertext)
        if type_of(ciphertext) != "comment" or ciphertext in paths:
            after = paths.get(ciphertext, ())
            near = {_context(each[:n]) for each in (before, after) for n in range(len(each) + 1)}
            yield from ((each, _opened(each, key, near) or b"") for each in waiting)
            before, waiting = after, []


def _is_encrypted(leaf: Leaf, metadata: Json) -> bool:
    """Whether the file's selector has SOPS encrypt this value."""
    if leaf.value == "":
        return False
    if metadata.get("encrypted_comment_regex") or metadata.get("unencrypted_comment_regex"):
        return CIPHERTEXT.fullmatch(str(leaf.value)) is not None
    for name, if_matched in (("encrypted", True), ("unencrypted", False)):
        if pattern := metadata.get(f"{name}_regex"):
            return any(_matches(str(pattern), key) for key in leaf.path) == if_matched
        if suffix := metadata.get(f"{name}_suffix"):
            return any(key.endswith(str(suffix)) for key in leaf.path) == if_matched
    return not any(key.endswith("_unencrypted") for key in leaf.path)


def _matches(pattern: str, key: str) -> bool:
    with suppress(re2.error):  # as in SOPS, a bad pattern matches nothing
        return re2.search(pattern, key, _OPTIONS) is not None
    return False


def _context(path: Sequence[str]) -> str:
    """Return the associated data of a value, which ties it to its place."""
    return f"{':'.join(path)}:"


def _opened(ciphertext: str, key: bytes, contexts: Iterable[str]) -> bytes | None:
    """Return the plaintext, or None unless it was encrypted with this key in one of `contexts`."""
    # It takes memory and time to import, and most builds decrypt nothing.
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    if found := CIPHERTEXT.fullmatch(ciphertext):
        for context in contexts:
            with suppress(InvalidTag, ValueError):
                data, nonce, tag = map(base64.b64decode, found.groups()[:3])
                return AESGCM(key).decrypt(nonce, data + tag, context.encode())
    return None


def _as_hashed(value: str | int | float | bool) -> bytes:
    """Return a value that is not encrypted as the MAC has it."""
    text = f"{Decimal(repr(value)).normalize():f}" if isinstance(value, float) else str(value)
    return text.encode()
