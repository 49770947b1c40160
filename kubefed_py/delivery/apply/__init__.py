"""Writing a build on the host as federated objects, owning them, and releasing them."""
