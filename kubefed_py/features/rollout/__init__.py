"""Rollouts: a change goes to members wave by wave, and can be undone.

A rollout's *owner* is a federated object with `spec.rollout`, or a FleetKustomization. Each of its
edits makes a *release*. The rollout's *state* is kept in a Secret, which stored names and messages
call its record. The FleetRollout only shows it: its spec is what a person has asked for, and its
status says which release each member is given.

Start here:

- `advance` is where a wave advances: from the status and the members, the next status.
- `holdback` is where a plan is held back, to the revision that each member's release has.
- `storage` is where the state is stored.
- `controller` ties these together, and `commands` is `kubefedctl rollout`.

`observe` reads the controller's caches for `advance`. The rest is pure: `member_state`,
`releases`, `specs`, `timers` and `waves`.
"""
