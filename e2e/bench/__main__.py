"""Runs the cases that are named, or all, each on a sandbox of its own."""

import argparse
import asyncio
import json
from dataclasses import asdict
from pathlib import Path

from e2e.bench import growth, pairs, report, simulation
from e2e.bench.sizes import Sizes

_PAIRS = (pairs.configmaps, pairs.deployments, pairs.delay)
_GROWTH = (growth.health, growth.tenfold, growth.fleet)
_SIMULATED = (simulation.simulated, simulation.thousand, simulation.churn)
CASES = {case.__name__: case for case in (*_PAIRS, *_GROWTH, *_SIMULATED)}


def main():
    parser = argparse.ArgumentParser(
        "python -m e2e.bench",
        description=__doc__,
        epilog="\n".join(f"{name:<13}{case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--out", type=Path, default=Path(".bench"), help="where results are kept")
    for name, usual in asdict(Sizes()).items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(usual), default=usual, metavar="N", help=str(usual))
    given = vars(parser.parse_args())
    cases = given.pop("cases") or list(CASES)
    out = given.pop("out")
    if unknown := set(cases) - CASES.keys():
        parser.error(f"no case is named {min(unknown)}; use {', '.join(CASES)}")
    sizes = Sizes(**given)
    if min(given.values()) <= 0 or sizes.objects < 10 or min(sizes.members, sizes.edits) < 2:
        parser.error("sizes must be positive, with at least 10 objects, 2 members and 2 edits")
    if sizes.rounds < 20:
        parser.error("there must be at least 20 rounds")
    out.mkdir(parents=True, exist_ok=True)
    for name in cases:
        asyncio.run(_run(name, sizes, out))


async def _run(name, sizes, out):
    runs = []
    async for run in CASES[name](sizes):
        runs.append(run)
        (out / f"{name}.json").write_text(json.dumps({"sizes": asdict(sizes), "runs": runs}))
    print(report.table(name, runs), flush=True)
    if CASES[name] in _PAIRS:
        saved = {file.stem: json.loads(file.read_text())["runs"] for file in out.glob("*.json")}
        (out / "performance.svg").write_text(report.chart(saved))


if __name__ == "__main__":
    main()
