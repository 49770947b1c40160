"""The Table API, by which a server gives objects in the columns that `kubectl get` prints."""

from typing import Any, Literal, NamedTuple

from kubefed_py.kube.replies import ListMetadata, NamedObject, Reply, check
from kubefed_py.objects import Json

# An aggregated API server may have only whole objects to give.
AS_TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1,application/json"}


class Column(NamedTuple):
    """A column of a table."""

    name: str
    is_wide: bool = False
    """Whether kubectl prints it only with `-o wide`."""


class _Column(Reply):
    name: str
    priority: int = 0


class _Row(Reply):
    cells: list[Any]
    object: NamedObject


class _Table(Reply):
    kind: Literal["Table"]
    metadata: ListMetadata
    column_definitions: list[_Column] | None = None
    rows: list[_Row] | None = None


def is_table(reply: Json) -> bool:
    # A CRD may name its own kind Table.
    return (reply.get("apiVersion"), reply.get("kind")) == ("meta.k8s.io/v1", "Table")


def as_list(table: Json, server: str) -> Json:
    """Return a Table as a page of a list, whose items have `metadata` and `cells`."""
    checked = check(_Table, table, server)
    columns = [Column(each.name, each.priority > 0) for each in checked.column_definitions or ()]
    items = [
        {
            "metadata": row["object"]["metadata"],
            "cells": dict(zip(columns, row["cells"], strict=False)),
        }
        for row in table.get("rows") or ()
    ]
    return {"metadata": table["metadata"], "items": items}


def cells_of(item: Json) -> dict[Column, Any]:
    """Return the cells of an item of `as_list`, or the usual two if the server gave an object."""
    cells, metadata = item.get("cells"), item["metadata"]
    if isinstance(cells, dict) and cells and all(isinstance(each, Column) for each in cells):
        return cells
    return {
        Column("Name"): metadata["name"],
        Column("Created At"): metadata.get("creationTimestamp"),
    }
