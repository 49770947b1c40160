"""Helm's errors as a file, a line and a cause, without the values that Helm quotes."""

import re

from kubefed_py.delivery.helm.values import leaves
from kubefed_py.objects import Json
from kubefed_py.redact import masked

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
# Helm starts a template's path with the chart's name.
_FILE = r"[^\s/(\"]+/(?P<file>(?:charts/[^\s/]+/)*templates/[^\s:\"]+)"
_PLACE = re.compile(rf"{_FILE}(?::(?P<line>[0-9]+))?(?::[0-9]+)?\)?:?\s+")
_EXECUTING = re.compile(rf"executing {_QUOTED} at <(?P<action>.*?)>:\s+", re.DOTALL)
_TPL = re.compile(rf"(cannot parse template|error during tpl function execution for) {_QUOTED}")
# The ways in which Helm quotes a value, or a part of one, and what to say in their place.
_QUOTATIONS = {
    rf"(?<!no template )(?<!function ){_QUOTED}(?=[\s:,]|$)": "***",
    r"(iterate over|unknown anchor|invalid map key|cannot decode|unsupported map key).*": r"\1 ***",
    r"(error calling (?!include|tpl)\w+: ).*(?:\*\*\*|').*": r"\1it cannot use its arguments",
    r"(template: )?gotpl:.*": "the template in a value fails",
    r"map\[.*\]|`[^`]*`": "***",
    r"error converting YAML to JSON: yaml: (line [0-9]+)": r"\1 of the object",
    r"error converting YAML to JSON: yaml: |error unmarshaling JSON: while decoding JSON: ": "",
}
_SCHEMA_QUOTATIONS = {
    r"(?m)(- at '[^\n]*?': )'.*' (does not match pattern|is not valid [-\w]+).*": r"\1\2",
    r"got [-0-9][^ ]*, want": "want",
}
_SHORTEST_NUMBER = 4


def explain(stderr: str, values: Json) -> str:
    """Return what a failed `helm template` has said."""
    if re.search(r"^(fatal error|panic|runtime): ", stderr, flags=re.MULTILINE):
        # The trace may hold any part of the input.
        is_memory = "out of memory" in stderr or "cannot allocate memory" in stderr
        return "the chart needs too much memory to render" if is_memory else "helm crashed"
    said = stderr.partition("Error: ")[2].partition("\nUse --debug flag")[0].strip()
    if said.startswith("values don't meet"):
        problems = _without(_SCHEMA_QUOTATIONS, said.partition("\n")[2])
        return f"values.schema.json refuses the values of {without_values(problems, values)}"
    said = _TPL.sub(r"\1", said)
    is_authors = said.startswith("execution error")  # from `fail` or `required`
    places = list(_PLACE.finditer(said))
    if not places:
        return f"helm: {without_values(said, values)}"
    place = places[0 if is_authors else -1]  # the innermost of the includes
    where = f"{place['file']}:{place['line']}" if place["line"] else place["file"]
    cause = said[place.end() :]
    if executing := _EXECUTING.match(cause):
        where, cause = f"{where}: at <{executing['action']}>", cause[executing.end() :]
    if said.startswith("YAML parse error"):
        where += ": renders no valid object"
    # Whole values first, while they are still whole.
    cause = without_values(cause, values)
    return masked(f"{where}: {cause if is_authors else _without(_QUOTATIONS, cause)}", ())


def without_values(message: str, values: Json) -> str:
    """Return the message with every value masked, since any may have come from a Secret."""
    texts = []
    for leaf in leaves(values):
        if isinstance(leaf, str):
            texts += [leaf, *leaf.splitlines()]
        elif isinstance(leaf, int) and len(str(abs(leaf))) >= _SHORTEST_NUMBER:
            texts += [str(leaf), f"{leaf:.{len(str(abs(leaf)).rstrip('0')) - 1}e}"]  # as in Go
    return masked(message, texts)


def _without(quotations: dict[str, str], message: str) -> str:
    for quotation, rest in quotations.items():
        message = re.sub(quotation, rest, message)
    return message
