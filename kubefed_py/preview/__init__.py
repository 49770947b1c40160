"""`render`, `diff`, `validate` and `explain`: what the controller would do."""
