"""The object that replaces a live one: a manifest, plus the live fields that stay."""

from collections import defaultdict
from typing import Any, NamedTuple

from kubefed_py.fields import fieldsets
from kubefed_py.objects import Json

_GONE = object()


class Owners(NamedTuple):
    """What `managedFields` say of one place in the live object. None where they do not have it."""

    ours: Json | None
    """What we wrote. It goes unless the manifest has it, even if others wrote the same."""
    deployers: Json | None
    """What goes unless a controller wrote it too."""
    controllers: Json | None
    anyone: Json | None
    """All of them together, which shows what is atomic and how lists are keyed."""
    keeps_unowned: bool = True

    def at(self, step: str) -> "Owners":
        """Return the owners one step further down."""
        ours, deployers, controllers, anyone = ((tree or {}).get(step) for tree in self[:4])
        return Owners(ours, deployers, controllers, anyone, self.keeps_unowned)


def merge(wanted: Any, live: Any, owners: Owners) -> Any:
    """Return `wanted`, with the parts of `live` that `owners` say must stay."""
    if isinstance(wanted, dict) and isinstance(live, dict) and owners.anyone != {}:
        return _maps(wanted, live, owners)
    if isinstance(wanted, list) and isinstance(live, list) and owners.anyone:
        return _lists(wanted, live, owners)
    return wanted


def _maps(wanted: Json, live: Json, owners: Owners) -> Json:
    merged = {name: merge(v, live.get(name), owners.at(f"f:{name}")) for name, v in wanted.items()}
    for name, value in live.items():
        if name not in wanted and (rest := _remains(value, owners.at(f"f:{name}"))) is not _GONE:
            merged[name] = rest
    return merged


def _lists(wanted: list[Any], live: list[Any], owners: Owners) -> list[Any]:
    fields = owners.anyone or {}
    live_steps, unpaired = fieldsets.item_steps(live, fields), defaultdict(list)
    for position, step in enumerate(live_steps):
        unpaired[step].append(position)
    merged = []
    for step, item in zip(fieldsets.item_steps(wanted, fields), wanted, strict=True):
        paired = live[unpaired[step].pop(0)] if unpaired[step] else None
        merged.append(merge(item, paired, owners.at(step)))
    # Others' items keep their places, or a pod template would change for nothing.
    for position in sorted(each for positions in unpaired.values() for each in positions):
        if _item_stays(owners.at(live_steps[position])):
            merged.insert(position, live[position])
    return merged


def _remains(live: Any, owners: Owners) -> Any:
    """Return what stays of a field that the manifest lacks, or _GONE."""
    if owners.ours is None and owners.deployers is None:
        # Nobody owns an empty list that was applied, so it may well be ours.
        stays = owners.controllers is not None or (owners.keeps_unowned and live != [])
        return live if stays else _GONE
    if owners.controllers and isinstance(live, dict | list):
        return merge(type(live)(), live, owners) or _GONE
    return live if owners.ours is None and owners.controllers is not None else _GONE


def _item_stays(owners: Owners) -> bool:
    """Whether a list item that the manifest lacks stays. Half a container would be invalid."""
    if owners.ours is not None or owners.deployers is not None:
        return False
    return owners.controllers is not None or owners.keeps_unowned
