"""Helm's hook annotation, and which hooks are never delivered."""

from kubefed_py.objects import Json, dig

ANNOTATION = "helm.sh/hook"
PRE_INSTALL, POST_INSTALL = "pre-install", "post-install"
PRE_UPGRADE, POST_UPGRADE = "pre-upgrade", "post-upgrade"
_DELIVERED = {PRE_INSTALL, POST_INSTALL, PRE_UPGRADE, POST_UPGRADE}
_NEVER_DELIVERED = {
    "test",
    "test-success",
    "test-failure",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
}


def listed(obj: Json, annotation: str = ANNOTATION) -> set[str]:
    """Return the words in one of Helm's annotations, read as Helm reads them."""
    text = str(dig(obj, "metadata", "annotations", annotation) or "")
    return {each.strip() for each in text.lower().split(",")} - {""}


def reason_to_skip(obj: Json) -> str | None:
    """Return why a hook must not run at an install or an upgrade, or None for any other object."""
    events = listed(obj)
    if events & _DELIVERED or not (others := events & _NEVER_DELIVERED):
        return None
    return f"it is a Helm hook for {', '.join(sorted(others))}, and would run at once"
