"""Planning: from a federated object and the fleet, one intent for each member. No I/O.

The plan is made by `planner.plan`. It takes an object as `federated` has read it, selects members
by its `placement`, within what `namespaces` and `choices` allow, and has `render` apply the
`overrides` to the template for each of them. `intents` has the result's types.

`kinds` and `data` hold what is special about particular kinds.
"""
