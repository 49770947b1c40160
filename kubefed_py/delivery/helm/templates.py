"""What the text of Go templates shows of their inputs."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

_NO_CODE = r"""/\*.*?\*/|"(?:[^"\\\n]|\\.)*+"|`[^`]*+`"""
_ACTION = re.compile(rf"\{{\{{(?:{_NO_CODE}|(?!\}}\}}).)*+", re.DOTALL)
_FUNCTION = re.compile(rf"{_NO_CODE}|(?<![\w.$])(?P<name>[a-z]\w*)", re.DOTALL)
# Over a year, and different in every part of a date.
_LATER = '(now | dateModify "9601h1m1s")'
_HAS_BUILT_IN = re.compile(r'(APIVersions\.Has\s+")((?:\w+|[\w.]+\.k8s\.io)/v\w+)"')

_ROOT = r"to(?:Yaml|\w*Json|Toml|String)\w* +\$(?![\w.])|\$ *\| *to[A-Z]"
_CAPABILITIES = (
    r'\.Capabilities\b(?!\.(?:KubeVersion|APIVersions|HelmVersion))|["`]Capabilities["`]'
)
_RELEASE = r'\.Release\b(?!\.(?:Name|Namespace|Service|Revision))|["`]Release["`]'
_PATTERNS = (
    re.compile(rf"KubeVersion|{_CAPABILITIES}|{_ROOT}"),
    re.compile(rf"APIVersions|{_CAPABILITIES}|{_ROOT}"),
    re.compile(rf"IsUpgrade|IsInstall|{_RELEASE}|{_ROOT}"),
)


class Reads(NamedTuple):
    """Which of a render's inputs may change its result."""

    kube_version: bool
    api_versions: bool
    is_upgrade: bool


def reads(texts: Iterable[str]) -> Reads:
    """Return the inputs that the texts name, alone or by using what holds them as a whole.

    It misses a template that computes such a name, or prints the top-level `.` whole.
    """
    text = "\n".join(texts)
    return Reads(*(bool(pattern.search(text)) for pattern in _PATTERNS))


def functions(text: str) -> set[str]:
    """Return the functions that a template calls. Its comments and strings do not count."""
    return {name for action in _ACTION.findall(text) for name in _FUNCTION.findall(action) if name}


def postdated(text: str) -> str:
    """Return the template with a `now` that is far in the future."""

    def in_action(action: re.Match[str]) -> str:
        return _FUNCTION.sub(lambda word: _LATER if word["name"] == "now" else word[0], action[0])

    return _ACTION.sub(in_action, text)


def asks_for_apis(text: str) -> bool:
    """Whether a template asks by name for a version of one of Kubernetes' own groups."""
    return bool(_HAS_BUILT_IN.search(text))


def with_only(served: Collection[str], text: str) -> str:
    """Return the template, changed to find no such version that is not served.

    `helm template` adds all that Kubernetes ever had, such as policy/v1beta1, to those it is given.
    """
    return _HAS_BUILT_IN.sub(lambda has: has[0] if has[2] in served else f'{has[1]}unserved"', text)
