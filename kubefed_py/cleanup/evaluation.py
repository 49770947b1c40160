"""Whether a policy matches one object: its filters, its context and its conditions.

Evaluation does no I/O. When it needs something from a cluster it raises `PendingQueryError`, and
the caller makes the query and evaluates again.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from kubefed_py.api.model import InvalidError
from kubefed_py.cleanup.calls import ApiRequest
from kubefed_py.cleanup.expressions import interpreter, variables
from kubefed_py.cleanup.expressions.budget import Budget, ExpressionError, PolicyEvaluationError
from kubefed_py.cleanup.expressions.operators import holds
from kubefed_py.cleanup.filters import FilterInput, Labels
from kubefed_py.cleanup.models import (
    ApiCall,
    Comparison,
    ContextEntry,
    ContextVariable,
    GlobalReference,
)
from kubefed_py.cleanup.policy import ROOTS, Policy, body_of
from kubefed_py.objects import Json, Key, Resource, dig, maps_in

_POD_SPECS = (
    ("spec", "jobTemplate", "spec", "template", "spec"),
    ("spec", "template", "spec"),
    ("spec",),
)
_CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")


class NamespaceQuery(NamedTuple):
    """A query for a Namespace of the cluster that is searched."""

    namespace: str


class GlobalEntryQuery(NamedTuple):
    """A query for a GlobalContextEntry of the host."""

    name: str


Query = ApiRequest | NamespaceQuery | GlobalEntryQuery
"""Something that evaluation needs from a cluster."""
QueryResult = Json | PolicyEvaluationError | None
"""The object, why it could not be read, or None if there is no such object."""


class PendingQueryError(Exception):
    """Evaluation needs the result of a query. Pass that to the context, and evaluate again."""

    def __init__(self, entry_name: str, query: Query) -> None:
        self.entry_name = entry_name
        """The context entry that needs it. Empty if a filter does."""
        self.query = query


@dataclass
class PolicyContext:
    """What the objects of one search share: the policy, the time, and results of queries."""

    policy: Policy
    now: datetime
    constants: Json = field(default_factory=dict)
    """The entries that turned out not to depend on the object."""
    # Only each entry's latest result, so that memory does not grow with the objects.
    _answers: dict[tuple[str, type], tuple[Query, QueryResult]] = field(default_factory=dict)

    def answer(self, pending: PendingQueryError, answer: QueryResult) -> None:
        """Record the result of a query."""
        self._answers[pending.entry_name, type(pending.query)] = pending.query, answer

    def ask(self, entry_name: str, query: Query) -> Json | None:
        """Return the recorded result of a query, or raise if there is none or it failed."""
        known, answer = self._answers.get((entry_name, type(query)), (None, None))
        if known != query:
            raise PendingQueryError(entry_name, query)
        if isinstance(answer, PolicyEvaluationError):
            raise PolicyEvaluationError(str(answer))
        return answer


class ObjectScope:
    """The variables as one object sees them. Context entries load on first use."""

    def __init__(self, context: PolicyContext, obj: Json, budget: Budget) -> None:
        self._context = context
        self._obj = obj
        self._budget = budget
        self._entries = {each.name: each for each in context.policy.spec.context or []}
        self._own: Json = {}
        self._reads_of_object = 0

    def filled(self, value: Any) -> Any:
        """Return `value` with each `{{ }}` in it substituted."""
        return variables.substitute(value, self._evaluate, self._budget)

    def _evaluate(self, expression: str) -> Any:
        tree = interpreter.parse(expression, self._budget)
        document = {name: self._root(name) for name in interpreter.roots(tree)}
        return interpreter.search(tree, document, self._context.now, self._budget)

    def _narrowed(self, data: Any, path: str | None) -> Any:
        """Return what the `jmesPath` selects from `data`, or all of it if there is none."""
        if not path:
            return data
        tree = interpreter.parse(self._text(path), self._budget)
        return interpreter.search(tree, data, self._context.now, self._budget)

    def _text(self, template: str) -> str:
        if not isinstance(text := self.filled(template), str):
            raise ExpressionError("a variable must give text here")
        return text

    def _root(self, name: str) -> Any:
        """Return the value of a built-in variable or of a context entry.

        An entry that loads without reading the object is kept for all the others.
        """
        if name in self._context.constants:
            return self._context.constants[name]
        if name not in self._own and name not in ROOTS:
            before = self._reads_of_object
            value = self._load(name)
            if before == self._reads_of_object:
                self._context.constants[name] = value
                return value
            self._own[name] = value
        self._reads_of_object += 1
        if name == "images":
            self._budget.weigh(self._obj.get("spec"))
            return images_of(self._obj)
        request = {"namespace": Key.of(self._obj).namespace}
        return {"target": self._obj, "request": request, **self._own}[name]

    def _load(self, name: str) -> Any:
        # Taken out meanwhile, so that an entry cannot come to read itself.
        if (entry := self._entries.pop(name, None)) is None:
            raise PolicyEvaluationError("reads a name that the context does not have")
        try:
            return self._value_of(entry)
        except PolicyEvaluationError as error:
            raise PolicyEvaluationError(f"context {name}: {error}") from None

    def _value_of(self, entry: ContextEntry) -> Any:
        if entry.variable:
            return self._variable(entry.variable)
        if call := entry.api_call:
            reply = self._call(entry.name, call)
            if reply is None and call.default is not None:
                return self.filled(call.default)
            return self._narrowed(_found(reply, "what urlPath names"), call.jmes_path)
        assert entry.global_reference
        return self._global(entry.name, entry.global_reference)

    def _variable(self, variable: ContextVariable) -> Any:
        path = variable.jmes_path
        try:
            if variable.value is not None:
                value = self._narrowed(self.filled(variable.value), path)
            elif (value := self._evaluate(self._text(path)) if path else None) is None:
                raise ExpressionError("is null; give it a default")
        except ExpressionError:
            if variable.default is None:
                raise
            value = self.filled(variable.default)
        if value is None:
            raise PolicyEvaluationError("is null")
        return value

    def _call(self, entry_name: str, call: ApiCall) -> Json | None:
        body = self.filled(body_of(call))
        self._budget.weigh(body)
        fence = self._context.policy.key.namespace
        request = ApiRequest.read(self.filled(call.url_path), body, fence)
        return self._context.ask(entry_name, request)

    def _global(self, entry_name: str, reference: GlobalReference) -> Any:
        name, _, projection = self._text(reference.name).partition(".")
        entry = self._context.ask(entry_name, GlobalEntryQuery(name))
        spec = _found(entry, "the host's GlobalContextEntry").get("spec")
        listed = dig(spec, "kubernetesResource")
        reply = _found(self._call(entry_name, _call_of(spec)), "what its GlobalContextEntry reads")
        data = _found(reply.get("items"), "its list") if listed else reply
        if projection:
            paths = {p.get("name"): p.get("jmesPath") for p in maps_in(dig(spec, "projections"))}
            data = self._narrowed(data, _found(paths.get(projection), "its projection"))
        return self._narrowed(data, reference.jmes_path)


def _call_of(entry_spec: Any) -> ApiCall:
    """Return the call that a GlobalContextEntry's spec stands for."""
    if listed := dig(entry_spec, "kubernetesResource"):
        parts = ("group", "version", "resource", "namespace")
        group, version, plural, namespace = (str(dig(listed, part) or "") for part in parts)
        return ApiCall(url_path=Resource(group, version, plural, "").collection(namespace))
    try:
        return ApiCall.parse(dig(entry_spec, "apiCall"), "its GlobalContextEntry's apiCall")
    except InvalidError as error:
        raise PolicyEvaluationError(str(error)) from None


def _found(value: Any, what: str) -> Any:
    """Return `value`, or raise if it is None."""
    if value is None:
        raise PolicyEvaluationError(f"{what} does not exist")
    return value


def why_deleted(
    context: PolicyContext, resource: Resource, obj: Json, budget: Budget
) -> list[str] | None:
    """Return the fields of the filter and conditions that hold, or None if the object stays.

    An evaluation error spares the object. After a `PendingQueryError`, the caller evaluates again
    with the same budget.
    """
    policy = context.policy
    namespace = Key.of(obj).namespace
    if "deletionTimestamp" in obj["metadata"] or policy.key.namespace not in ("", namespace):
        return None

    def namespace_labels() -> Labels:
        if (found := context.ask("", NamespaceQuery(namespace))) is None:
            raise PolicyEvaluationError(
                "its Namespace was not found, so namespaceSelector cannot be checked"
            )
        return dig(found, "metadata", "labels") or {}

    subject = FilterInput(resource, obj, namespace_labels, budget)
    matched = policy.match.matching(subject)
    if not matched or (policy.exclude and policy.exclude.matching(subject)):
        return None
    scope = ObjectScope(context, obj, budget)
    reasons = [matched]

    def passes(field: str, each: Comparison) -> bool:
        try:
            held = holds(scope.filled(each.key), each.operator, scope.filled(each.value), budget)
        except PolicyEvaluationError as error:
            raise PolicyEvaluationError(f"{field}: {error}") from None
        except (RecursionError, TypeError, ValueError):  # too deep or too large for JSON
            raise PolicyEvaluationError(f"{field}: its values cannot be compared") from None
        if held:
            reasons.append(field)
        return held

    alternatives = list(policy.comparisons("any"))
    if not all(passes(*each) for each in policy.comparisons("all")):
        return None
    return reasons if not alternatives or any(passes(*each) for each in alternatives) else None


def images_of(obj: Json) -> Json:
    """Return the `images` variable: the parts of each image, by list and container name."""
    pod = next(filter(None, (dig(obj, *path) for path in _POD_SPECS)), None)
    return {
        field: {str(each.get("name")): _image_parts(str(each.get("image", ""))) for each in listed}
        for field in _CONTAINER_LISTS
        if (listed := maps_in(dig(pod, field)))
    }


def _image_parts(image: str) -> Json:
    """Return the parts of an image reference, with Docker's defaults."""
    rest, _, digest = image.partition("@")
    registry, slash, path = rest.partition("/")
    if not (slash and ("." in registry or ":" in registry or registry == "localhost")):
        registry, path = "docker.io", rest
    path, _, tag = path.partition(":")
    tag = tag or ("" if digest else "latest")
    tagged = f"{registry}/{path}:{tag}".removesuffix(":")
    parts = {
        "registry": registry,
        "path": path,
        "name": path.rpartition("/")[2],
        "tag": tag,
        "digest": digest,
        "reference": f"{registry}/{path}@{digest}" if digest else tagged,
        "referenceWithTag": tagged,
    }
    return {name: value for name, value in parts.items() if value}
