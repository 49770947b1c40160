"""Choosing members: `count`, `spreadBy`, `failoverAfter` and `sameAs` in a placement.

- `choosing` makes the next choice from the stored one and from the state of the members.
- `group` is all that goes with one choice: whether it may move, and whether it has arrived.
- `searching` looks in the members for orphaned copies, to keep them or to report them.
- `following` gives an object with `sameAs` the members of its leader.
- `delivered` is the group of a delivery's objects, for which `delivery/choices.py` chooses.
- `controller` stores each choice on its object, where the planner reads it (`plan/choices.py`).
"""
