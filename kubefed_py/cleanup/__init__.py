"""Deleting what has expired across the fleet, on a schedule.

`controller` starts the runs of a `policy`. A run is one `sweep` of each cluster, which deletes the
candidates that `search` finds there. `preview` makes the same search and deletes nothing.
`evaluation` decides whether an object matches; `protection` and `cascade` what must stay anyway.
"""
