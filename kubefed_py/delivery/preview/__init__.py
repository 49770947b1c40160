"""Building local folders, and showing what their runs would do."""
