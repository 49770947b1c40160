"""How each copy and member is doing, and the status that says so. No I/O.

`observed` sums up a live copy: its drift, by `fields.drift`, and its `health`. Each member's
reconciler makes an `outcome` of that, and `summary` makes the object's status of all outcomes.

`cluster` does the same for a KubeFedCluster.
"""
