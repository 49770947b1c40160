"""The comment for a pull request, and what `--fail-on` counts."""

import pytest
from markdown_it import MarkdownIt

from kubefed_py.cli.markdown import comment
from kubefed_py.manifests.reader import Diagnostic, Manifests
from kubefed_py.objects import Key
from kubefed_py.preview.difference import Difference
from kubefed_py.preview.findings import DiffFinding, DiffResult, Effect, Risk


def finding(name, effect, fields=0, *details):
    changes = tuple(Difference(f"data.k{n}", '"é"', f'"{"é" * 99}"') for n in range(fields))
    return DiffFinding("ConfigMap", Key("shop", name), effect, details, changes)


def diff_result(*findings):
    result = DiffResult(unchanged=2)
    for each in findings:
        result.add(each, "east")
    return result


def test_the_summary_comes_first_and_long_changes_are_folded():
    changes = finding("a", Effect.CHANGED, 1), finding("b", Effect.CHANGED, 9)
    text = comment(
        diff_result(*changes, finding("z", Effect.REMOVED)), Manifests(), [Risk.REMOVALS]
    )
    assert text.startswith(
        "### The check failed: 2 changed, 1 removed, 2 unchanged\n\n"
        "`--fail-on` found: removals.\n\n"
        "**removed** ` ConfigMap shop/z in east `\n\n"
        "**changed** ` ConfigMap shop/a in east `\n\n```diff\n~ data.k0: "
    )
    assert text.count("<details><summary>9 lines</summary>") == text.count("<details>") == 1
    assert comment(diff_result(), Manifests(), list(Risk)) == "### No differences: 2 unchanged\n\n"


def test_a_huge_diff_keeps_what_is_dangerous():
    changes = (finding(f"a{n}", Effect.CHANGED, 20) for n in range(3000))
    errors = [Diagnostic("a.yaml", n, "is wrong " * 200) for n in range(1, 500)]
    text = comment(
        diff_result(*changes, finding("z", Effect.REMOVED)), Manifests(errors=errors), []
    )
    assert 40_000 < len(text.encode()) < 65_536
    assert "a.yaml:1: is wrong" in text
    assert text.index("shop/z") < text.index("shop/a0")
    assert text.splitlines()[-1].startswith("Left out for length")


@pytest.mark.parametrize(
    "text",
    ["`", "```\n# @team", "\n````\n<img src=x>", "</details> | @team #1 |", "\r\n\r[a](b)", "\\"],
)
def test_users_text_stays_text(text):
    marked = f"{text}MARK{text}"
    told = diff_result(finding(marked, Effect.CHANGED, 9, marked))
    told.notes.append(marked)
    told.unreachable[marked] = marked
    manifests = Manifests(warnings=[Diagnostic(marked, 1, marked)])
    blocks = MarkdownIt().parse(comment(told, manifests, []))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {each.type for each in tokens if "MARK" in each.content} == {"code_inline", "fence"}
    assert [each.content.strip() for each in tokens if each.type.startswith("html")] == [
        "<details><summary>10 lines</summary>",
        "</details>",
    ]


@pytest.mark.parametrize(
    ("risk", "effects"),
    [
        (Risk.REMOVALS, {"removed", "removed once approved", "pruned"}),
        (Risk.HELD, {"held", "removed once approved"}),
        (Risk.ADOPTIONS, {"adopted"}),
    ],
)
def test_what_each_risk_counts(risk, effects):
    told = diff_result(*(finding("a", effect) for effect in Effect))
    assert {each.effect for each, _ in told.at_risk(risk)} == effects
    assert all(f"**{effect}**" in comment(told, Manifests(), []) for effect in Effect)


def test_an_unknown_risk_is_refused(kubefedctl):
    code, _, err = kubefedctl("diff", "--fail-on", "held,removal")
    assert (code, err) == (
        255,
        "error: --fail-on: 'removal' is none of removals, held, adoptions\n",
    )
