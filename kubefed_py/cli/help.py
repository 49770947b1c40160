"""The list of commands in `--help`: grouped by task, with whole descriptions."""

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Get started": ("sandbox", "init", "version"),
    "Find what is wrong": ("status", "dashboard", "get", "explain", "wait"),
    "Manage members": (
        *("clusters", "join", "unjoin", "cordon", "uncordon", "drain"),
        *("pause", "resume", "claim"),
    ),
    "Federate kinds and objects": ("enable", "disable", "federate", "orphaning-deletion"),
    "Check a change": ("validate", "render", "diff", "build", "envsubst"),
    "Release and remove": ("rollout", "reconcile", "removals", "cleanup"),
    "Migrate and uninstall": ("migrate", "migrate-back", "convert", "detach"),
}
"""The headings of `kubefedctl --help`, and the commands under each."""


class CommandGroup(TyperGroup):
    """A group whose help wraps each command's description, where Typer would cut it."""

    def sections(self) -> dict[str, list[str]]:
        """Return the names of the commands under each heading."""
        return {"Commands": [name for name, each in self.commands.items() if not each.hidden]}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        sections = {heading: names for heading, names in self.sections().items() if names}
        width = max(len(name) for names in sections.values() for name in names)
        for heading, names in sections.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self._summary(name)) for name in names])

    def _summary(self, name: str) -> str:
        return " ".join((self.commands[name].help or "").partition("\n\n")[0].split())


class CommandsByTask(CommandGroup):
    """The top group, which has a heading for each task."""

    def sections(self) -> dict[str, list[str]]:
        [visible] = super().sections().values()
        sections = {task: [n for n in names if n in visible] for task, names in TASKS.items()}
        grouped = {name for names in sections.values() for name in names}
        return sections | {"Other commands": [name for name in visible if name not in grouped]}
