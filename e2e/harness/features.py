"""Running a forked controller with some features left out of the manager's list."""

import os

from kubefed_py.manager import Manager

VARIABLE = "E2E_WITHOUT_FEATURES"
"""The names of their classes, separated by commas."""
ALL = ("Choices", "Scheduler", "Dependencies", "Rollouts", "Sources", "RemovalGuard")


def leave_out():
    """Change this process's manager as the environment asks."""
    unwanted = set(filter(None, os.environ.get(VARIABLE, "").split(",")))
    assert unwanted <= set(ALL), f"{VARIABLE} names no feature: {unwanted}"
    listed = Manager._features

    def features(*arguments):
        return [each for each in listed(*arguments) if type(each).__name__ not in unwanted]

    Manager._features = features
