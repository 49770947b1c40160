"""What `orphaning-deletion` refuses before it asks a host."""

import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give one of"),
        ("cm", "give one of"),
        ("cm a --all", "give one of"),
        ("cm/a -l a=b", "give one of"),
        ("--all -l a=b", "give one of"),
        ("cm -f -", "give one of"),
        ("cm a -A", "only for -l and --all"),
        ("--all -n A", "cannot be a namespace"),
    ],
)
def test_wrong_arguments(kubefedctl, arguments, cause):
    code, out, err = kubefedctl("orphaning-deletion", "enable", *arguments.split())
    assert (code, out, cause in err) == (255, "", True)
