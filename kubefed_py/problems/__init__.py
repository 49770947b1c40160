"""What needs a person's attention, for `status --problems` and the dashboard.

`reading.py` reads a `HostView`, and the pure `rules.py` finds the problems in it.
"""
