"""`spec.dependsOn`: a copy is written after what it needs is healthy in that member.

- `controller.Dependencies.restriction` is where a write is held back. The controller also keeps
  track of who depends on what, to wake an object when what it needs has changed.
- `order` has the pure rules: `obstacle` says why a copy waits for one dependency, and `fault` why
  an order can never be met, as with a cycle. It also keeps the fence between namespaces.
"""
