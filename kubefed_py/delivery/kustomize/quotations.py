"""Cutting out of a failed build's error the parts that quote its input, which may be secret."""

import re

# The ways in which kustomize quotes its input, and what to say in their place.
_QUOTATIONS = {
    r" with config: `.*`(?=: )": "",
    r"(SM or JSON patch) from .*": r"\1",
    r"(node contents|for value|literal sources?|invalid utf8 bytes|separator)\b.*": r"\1 ***",
    # A value that lacks its quotes is read as an alias, a key or a tag, and named as such.
    r"(yaml: (?:unknown anchor|anchor|cannot|invalid|unmarshal errors)).*": r"\1 ***",
    r"\[[0-9 ]{5,}\]|\[patch: .*\]|map\[.*\]|\{.*\}|`[^`]*`|\"[^\"]*\\n.*\"": "***",
    # It tries a file again as a folder, and reports that too.
    r"': must build at directory: .*": "",
    r"^Error: |accumulating (?:resources|components): |accumulation err='": "",
}


def without_quotations(stderr: str) -> str:
    """Return kustomize's error without the files and patches that it repeats."""
    message = stderr[max(stderr.find("Error: "), 0) :]  # warnings come first
    for quotation, rest in _QUOTATIONS.items():
        message = re.sub(quotation, rest, message, flags=re.DOTALL)
    return message
