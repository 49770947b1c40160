"""Short ways to write a policy, and to ask it about one object."""

from datetime import UTC, datetime

from kubefed_py.cleanup.evaluation import ObjectScope, PendingQueryError, PolicyContext, why_deleted
from kubefed_py.cleanup.expressions.budget import Budget
from kubefed_py.cleanup.policy import Policy
from kubefed_py.kube.builtin import PODS
from kubefed_py.objects import Key

NOW = datetime(2026, 3, 4, 12, 0, 30, tzinfo=UTC)


def any_of(*resources):
    return {"any": [{"resources": each} for each in resources]}


def when(key, operator, value):
    return {"all": [{"key": key, "operator": operator, "value": value}]}


def spec(**fields):
    return {"schedule": "0 * * * *", "match": any_of({"kinds": ["Pod"]}), **fields}


def policy(namespace="", **fields):
    return Policy.read(Key(namespace, "p"), spec(**fields))


def pod(name="web", namespace="shop", body=None, **metadata):
    return PODS.manifest(Key(namespace, name), metadata, spec=body or {})


def value_of(template, obj=None, **fields):
    return ObjectScope(PolicyContext(policy(**fields), NOW), obj or pod(), Budget()).filled(
        template
    )


def deletes(context, obj, resource=PODS, answer=None):
    """`answer` takes each query that would go to a cluster."""
    budget = Budget()
    while True:
        try:
            return why_deleted(context, resource, obj, budget) is not None
        except PendingQueryError as pending:
            context.answer(pending, answer(pending.query))
