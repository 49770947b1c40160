"""What an unquoted YAML scalar means to kubectl, which is neither YAML 1.1 nor 1.2."""

import math
import re

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in ((("y", "yes", "on", "true"), True), (("n", "no", "off", "false"), False))
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
} | dict.fromkeys(("", "~", "null", "Null", "NULL"))
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|0|[1-9][0-9]*)")
_SIGN_AFTER_PREFIX = re.compile(r"^0b([-+])")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 400


def resolve(text: str) -> Scalar:
    """Return the value of an unquoted scalar. Infinities become NaN, as JSON has neither."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or text.startswith("._") or len(text) > _LONGEST_NUMBER:
        return text
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = _SIGN_AFTER_PREFIX.sub(r"\g<1>0b", text.replace("_", ""))
    is_octal = _OCTAL.fullmatch(digits)
    if is_octal or _INTEGER.fullmatch(digits):
        number = int(digits, 8 if is_octal else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return int(real) if real.is_integer() and abs(real) < 2**63 else real
    return text


def as_key(value: Scalar) -> str:
    """Return a scalar as the key of a map, which in JSON is always a string."""
    return str(value).lower() if isinstance(value, bool) else str(value)
