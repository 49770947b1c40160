"""Upgrading from an earlier release, which `make test-upgrade` installs from Git."""
