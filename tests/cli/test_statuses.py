"""The table of `status`, for a large fleet and as it changes."""

from kubefed_py.cli import statuses


def summary(name, members, failed=0):
    def entry(number):
        name, fails = f"member{number:03}", number < failed
        return {
            "name": name,
            "state": "Propagated",
            "message": f"{name}: timed out" * fails,
            "health": "Failed" if fails else "Healthy",
            "readyReplicas": 0 if fails else 2,
            "desiredReplicas": 2,
        }

    return {
        "kind": "K",
        "namespace": "shop",
        "name": name,
        "state": "Propagated",
        "message": "",
        "health": "Failed" if failed else "Healthy",
        "healthReason": "",
        "warnings": [],
        "clusters": [entry(number) for number in range(members)],
    }


def words(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_few_members_get_a_column_each(capsys):
    statuses.show([summary("a", 2, failed=1)], with_namespace=False)
    assert words(capsys)[1] == "K/a Propagated Failed Failed(0/2) ok(2/2)"


def test_a_hundred_members_take_five_lines(capsys):
    statuses.show([summary("a", 100, failed=40)], with_namespace=False)
    assert words(capsys) == [
        "OBJECT STATE HEALTH REPLICAS MEMBERS",
        "K/a Propagated Failed 120/200 60 ok, 40 Failed",
        "",
        "K/a in shop",
        "member000, member001, member002, member003, member004 and 35 more: timed out",
    ]


async def test_without_a_terminal_only_changed_rows_are_added(capsys):
    async def updates():
        yield [summary("a", 2), summary("b", 2)]
        yield [summary("a", 2), summary("b", 2, failed=1)]
        yield [summary("b", 2, failed=1)]

    await statuses.follow(updates(), None, with_namespace=False)
    assert words(capsys) == [
        "OBJECT STATE HEALTH REPLICAS MEMBERS",
        "K/a Propagated Healthy 4/4 2 ok",
        "K/b Propagated Healthy 4/4 2 ok",
        "K/b Propagated Failed 2/4 1 Failed, 1 ok",
        "K/a Deleted - - -",
    ]


def test_a_cause_that_many_objects_share_is_told_once(capsys):
    statuses.show([summary(f"a{n}", 2, failed=1) for n in range(300)], with_namespace=False)
    assert words(capsys)[301:] == ["", "300 objects", "member000: timed out"]
