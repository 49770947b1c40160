"""`spec.templateFrom`: copies follow a Secret or ConfigMap on the host, which is their source.

- `adjustment.SourceAdjustment` gives each revision its source's values as a plan is made. So they
  are in no stored revision, and every release has the current ones.
- `eligibility` says which objects may be sources.
- `controller.Sources` watches them, and wakes the objects that follow one.

How the values join a template is in `plan/sources.py`.
"""
