"""What a URL path of the Kubernetes API refers to."""

import re
from typing import NamedTuple
from urllib.parse import unquote

_API_PATH = re.compile(
    r"/(?:api|apis/([^/]+))(?:/([^/]+)"
    r"(?:(?:/namespaces/([^/]+))?/(?!(?:status|finalize)$)([^/]+)(?:/([^/]+)(?:/(.+))?)?)?)?"
)


class ApiPath(NamedTuple):
    """The parts of a path under `/api` or `/apis/GROUP`. Those that it lacks are empty."""

    group: str = ""
    version: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""

    @classmethod
    def parse(cls, path: str) -> "ApiPath":
        """All parts are empty for any other path, such as `/version`."""
        found = _API_PATH.fullmatch(path)
        return cls(*map(unquote, found.groups(""))) if found else cls()

    @property
    def group_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version
