"""Planning: from a federated object and the fleet, one intent for each member. No I/O.

The plan is made by `planner.plan`. It takes an object as `federated` has read it, selects members
by its `placement`, and has `render` apply the `overrides` to the template for each of them.

`kinds` and `data` hold what is special about particular kinds.
"""
