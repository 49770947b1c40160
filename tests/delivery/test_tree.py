import pytest

from e2e.harness.gitserver import write
from kubefed_py.delivery.source.tree import Tree

FILES = ".gitignore .sops.yaml a.yaml apps/dev/a.yaml apps/prod/a.yaml apps/prod/b.png"
IGNORE = ".sourceignore"


def files_in(tree, folder):
    for child in tree.children(folder):
        yield from files_in(tree, child) if child.is_dir() else [tree.name(child)]


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        pytest.param({}, ".gitignore .sops.yaml apps/prod/b.png", id="the defaults"),
        pytest.param({IGNORE: "# a\n\n"}, ".gitignore .sops.yaml apps/prod/b.png", id="no pattern"),
        pytest.param({IGNORE: "*.md"}, ".gitignore", id="any pattern ends the defaults"),
        pytest.param({f"docs/{IGNORE}": "*.md"}, ".gitignore", id="wherever it is"),
        pytest.param({IGNORE: "!.gitignore"}, "", id="Git's files can be asked for"),
        pytest.param(
            {IGNORE: "/*\n!/apps/prod/"},
            ".gitignore .sops.yaml a.yaml apps/dev/a.yaml",
            id="a folder comes back from an excluded one",
        ),
        pytest.param(
            {IGNORE: "a.yaml\r\n!prod/\r\n"},
            ".gitignore a.yaml apps/dev/a.yaml",
            id="the last pattern decides, even one for a folder",
        ),
        pytest.param(
            {IGNORE: "apps/*", f"apps/prod/{IGNORE}": "!*.png"},
            ".gitignore apps/dev/a.yaml apps/prod/a.yaml",
            id="the nearest file decides",
        ),
    ],
)
def test_what_is_left_out_of_a_source(tmp_path, rules, left_out):
    write(tmp_path, dict.fromkeys(FILES.split(), "") | rules)
    tree = Tree(tmp_path, filtered=False)
    found = set(files_in(tree, tree.root))
    assert [name for name in FILES.split() if name not in found] == left_out.split()
