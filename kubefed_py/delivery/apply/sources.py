"""Keeps each decrypted Secret on the host, as the source that its FederatedSecret follows.

The FederatedSecret owns its source, so Kubernetes deletes the two together, and the source need
not know which delivery has them.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from kubefed_py.api import names
from kubefed_py.delivery.apply import ownership
from kubefed_py.delivery.apply.inventory import Address, Objects
from kubefed_py.delivery.apply.writer import ChangeSet, HostWriter
from kubefed_py.delivery.models import DECRYPTED_FOR_ANNOTATION, NotYetError, RunReason, StepError
from kubefed_py.delivery.sops import decryptor
from kubefed_py.kube.builtin import SECRETS
from kubefed_py.kube.errors import (
    AlreadyExistsError,
    ConflictError,
    MissingPermissionError,
    NotFoundError,
    RequestError,
)
from kubefed_py.kube.redaction import redacted
from kubefed_py.kube.tasks import for_each
from kubefed_py.objects import Json, Key, dig
from kubefed_py.plan.sources import source_name

_TRIES = 5


def note_of(federated: Json | None) -> str:
    """Return what a FederatedSecret says of its ciphertext, or "" if it has none."""
    return dig(federated, "metadata", "annotations", names.DECRYPTED_ANNOTATION) or ""


@dataclass(frozen=True)
class SourceWriter:
    """The sources of one run. Every method raises StepError.

    It writes as the delivery's account, but reads as the controller: the account need not be able
    to read any Secret.
    """

    writer: HostWriter
    decrypted: Mapping[str, Json] = field(repr=False)
    """The `type` and `data` of each, by `note_of` its FederatedSecret."""
    outdated: dict[Address, str] = field(default_factory=dict)
    """For each that has new values, the `observedSourceVersion` that was about the old ones."""
    _wanted: Objects = field(default_factory=dict)
    """The FederatedSecrets, as the run leaves them."""

    async def dry_run(self, built: Objects, changes: ChangeSet) -> None:
        """Find the sources that the run writes, and check that the host would take them."""
        for address, obj in built.items():
            live = changes.live[address]
            is_skipped = ownership.is_terminating(live) or ownership.is_left_alone(obj, live)
            if note_of(obj) in self.decrypted and not is_skipped:
                wanted = ownership.updated(obj, live)
                if note_of(wanted) == note_of(obj):  # or else a Flux option has frozen it
                    self._wanted[address] = wanted

        async def try_one(address: Address) -> None:
            await self._put(address, self._wanted[address], dry_run=True)

        await for_each(self._wanted, try_one)

    async def write(self, stored: Objects) -> None:
        """Write the sources. Each has its owner from the start, so no failure can strand one."""

        async def write_one(address: Address) -> None:
            wanted = self._wanted[address]
            if federated := wanted if _uid(wanted) else stored.get(address):
                await self._put(address, federated)

        await for_each(self._wanted, write_one)

    async def _put(self, address: Address, federated: Json, *, dry_run: bool = False) -> None:
        key, content = _source_key(address), self.decrypted[note_of(self._wanted[address])]
        with _about(address, key):
            for _ in range(_TRIES):
                live = await self.writer.host.client.find(SECRETS, key)
                if live and not _is_source_of(live, federated):
                    problem = f"needs the name of Secret {key}, which is not its source"
                    raise NotYetError(RunReason.CONFLICT, f"{address} {problem}; rename either")
                if ownership.is_terminating(live):
                    raise RequestError("it is being deleted; see to its finalizers")
                try:
                    await self._write(_source(key, content, federated, live), live, dry_run)
                except ConflictError:
                    continue
                except NotFoundError:
                    if live:
                        continue
                    if not dry_run:  # the run has yet to create the namespace
                        raise
                observed = dig(federated, "status", "observedSourceVersion")
                if observed and any(dig(live, part) != content[part] for part in content):
                    self.outdated[address] = observed
                return
            raise RequestError("another writer keeps changing it")

    async def _write(self, wanted: Json, live: Json | None, dry_run: bool) -> None:
        client = self.writer.client
        if wanted == live:
            return
        if live is None:
            await client.create(SECRETS, wanted, dry_run=dry_run)
        elif live.get("type") == wanted["type"] and not live.get("immutable"):
            await client.replace(SECRETS, wanted, dry_run=dry_run)
        else:  # no update can change it, and the copies stay while it is gone
            metadata = dict(wanted["metadata"])
            unchanged = {name: metadata.pop(name) for name in ("uid", "resourceVersion")}
            options = {"dryRun": ["All"]} if dry_run else {}
            await client.delete(SECRETS, Key.of(live), preconditions=unchanged, **options)
            with suppress(*([AlreadyExistsError] if dry_run else [])):  # which is checked last
                await client.create(SECRETS, wanted | {"metadata": metadata}, dry_run=dry_run)


async def delete_unused(writer: HostWriter, addresses: Iterable[Address]) -> None:
    """Delete each source that its FederatedSecret, among `addresses`, no longer follows.

    Raises StepError.
    """

    async def delete_one(address: Address) -> None:
        key = _source_key(address)
        with _about(address, key):
            live = await writer.host.client.find(SECRETS, key)
            federated = live and await writer.client.find(*address)
            if not (live and federated and _is_source_of(live, federated)):
                return
            if source_name(federated.get("spec")) != key.name:
                await writer.client.delete(SECRETS, key, preconditions={"uid": _uid(live)})

    secrets = {each.federated for each in writer.types if each.name == SECRETS.name}
    await for_each((each for each in addresses if each.resource in secrets), delete_one)


def _source_key(federated: Address) -> Key:
    return Key(federated.key.namespace, decryptor.decrypted_name(federated.key.name))


def _uid(obj: Json) -> str | None:
    uid: str | None = obj["metadata"].get("uid")
    return uid


def _is_source_of(live: Json, federated: Json) -> bool:
    """Whether a run has made this Secret for this FederatedSecret.

    A run gives it both an annotation and an owner reference. Either is enough, since someone who
    edits the Secret may remove the other.
    """
    owners = [each["uid"] for each in live["metadata"].get("ownerReferences") or []]
    made_for = dig(live, "metadata", "annotations", DECRYPTED_FOR_ANNOTATION)
    return made_for == Key.of(federated).name or _uid(federated) in owners


def _source(key: Key, content: Json, federated: Json, live: Json | None) -> Json:
    """Return the source as the host should hold it, with others' labels and annotations."""
    metadata, name = dict(dig(live, "metadata") or {}), Key.of(federated).name
    metadata["labels"] = {**metadata.get("labels", {}), names.SOURCE_LABEL: "true"}
    metadata["annotations"] = {**metadata.get("annotations", {}), DECRYPTED_FOR_ANNOTATION: name}
    metadata.pop("ownerReferences", None)
    if uid := _uid(federated):
        owner = {part: federated[part] for part in ("apiVersion", "kind")}
        metadata["ownerReferences"] = [owner | {"name": name, "uid": uid}]
    return SECRETS.manifest(key, metadata, **content)


@contextmanager
def _about(address: Address, key: Key) -> Iterator[None]:
    """Turn a failed request into a StepError that names the source, and quotes none of it."""
    try:
        with redacted(when=True):
            try:
                yield
            except MissingPermissionError as error:  # it quotes no value
                cure = f"let the account create, update and delete Secrets in {key.namespace}"
                raise RequestError(f"{error}; {cure}") from None
    except RequestError as error:
        message = f"Secret {key}, the source of {address}: {error}"
        raise StepError(RunReason.RECONCILIATION_FAILED, message) from None
