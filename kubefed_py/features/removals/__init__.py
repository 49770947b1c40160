"""The removal guard: a copy is deleted only if nothing would be lost by mistake.

A removal is a copy that is to leave one member. It may *go* now, *wait* for something that will
happen by itself, or be *held* until a person approves it.

Start here:

- `guard.judge` is where a removal is held. It is pure, and the controller and previews share it.
- `gate` stands before each member's deletions. It gathers the removals of one change, has them
  judged, and lets through only those that may go.
- `commands` is `kubefedctl removals`, which lists held removals, approves them or keeps the copies.

`inspector` lists in the member what would go with a copy, and `contents` says which of that would
be a loss. `arrivals` tells where one change ends. Which kinds hold data is in `plan/data.py`.
"""
