"""What needs a person's attention, for `status --problems` and the dashboard.

`reading.py` reads a `HostOverview`, and the pure `rules.py` finds the problems in it.
"""
