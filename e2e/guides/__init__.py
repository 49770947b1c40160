"""The commands in docs/guides/, run as a reader types them. See docs/testing.md."""
