"""Refusing a field that a model lacks, which the host would silently drop."""

from functools import reduce
from operator import getitem
from typing import Any

from kubefed_py.api.model import FieldError, Model, field_path, lost_field
from kubefed_py.fields.schema import suggestion
from kubefed_py.objects import Json


def refuse_unknown(given: Json, spec: Model, owner: str) -> None:
    """Raise FieldError for a field of `given` that `spec`, read from it, does not have."""
    if lost := lost_field(given, spec.to_json()):
        fields: Any = spec.model_dump(mode="json", by_alias=True)
        near = suggestion(str(lost[-1]), list(map(str, reduce(getitem, lost[:-1], fields))))
        cure = near or "correct or remove it"
        raise FieldError(field_path(("spec", *lost)), f"is no field of {owner}; {cure}")
