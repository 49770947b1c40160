"""The fields of a live copy: who owns each, which have drifted, and what to write. No I/O.

Drift is noticed in `drift`, which `status.observed.observe` calls for each version of a copy that a
member's watch brings. `update` works out the write that repairs or changes a copy.

Both rest on `ownership`, which reads `managedFields`, and on `retention`, which sets aside the
fields that are the member's.
"""
