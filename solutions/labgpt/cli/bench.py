"""`labgpt bench`: time our code beside its peers."""

import argparse
import json
import os
import sys
from functools import partial

from tqdm import tqdm

import gpulab
from gpulab import LabError
from labgpt import benchmarks
from labgpt.benchmarks import lessons
from labgpt.benchmarks.recorded import measured_or_recorded, recorded_rows
from labgpt.benchmarks.report import Row, as_json, as_table

JSON_VERSION = 1
_ONLY_FIGURES = "Its experiments give figures, and no timings: open its notebook to see them."


def add_parser(commands: "argparse._SubParsersAction") -> None:
    parser = commands.add_parser("bench", help="time our code beside its peers")
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"any of {', '.join(benchmarks.NAMES)} (default: all that this machine can run, but "
        "learner), or a lesson's own GPU experiments, as in lesson-11",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with times in seconds")
    parser.add_argument(
        "--recorded", action="store_true", help="show the course's own figures, and measure nothing"
    )
    parser.add_argument("--work", metavar="DIR", help="the folder of notebooks for learner")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    usable = [n for n in benchmarks.NAMES if options.recorded or not benchmarks.why_unavailable(n)]
    for name in options.names:
        if name.startswith(lessons.PREFIX):
            lessons.require(name, options.recorded)
        elif name not in usable:
            raise LabError(benchmarks.why_unavailable(name))
    if options.work:
        os.environ["GPULAB_WORK"] = options.work
    # Only someone who has solved the lessons can run `learner`.
    names = options.names or [n for n in usable if options.recorded or n != "learner"]
    results, failed = {}, False
    progress = tqdm(names, unit="benchmark", leave=False, disable=None)
    for name in progress:
        progress.set_description(name)
        try:
            rows = _rows(name, options.recorded)
        except (LabError, MemoryError) as error:  # the others can still run
            progress.write(f"labgpt: {name}: {error}", file=sys.stderr)
            failed = True
            continue
        results[name] = [as_json(row) for row in rows]
        if not options.json:
            progress.write(f"{name}\n{as_table(rows) if rows else _ONLY_FIGURES}\n")
    if options.json:
        print(json.dumps({"version": JSON_VERSION, "benchmarks": results}, indent=2))
    return int(failed)


def _rows(name: str, recorded: bool) -> list[Row]:
    if name.startswith(lessons.PREFIX):
        return lessons.recorded_rows(name) if recorded else lessons.measured_rows(name)
    if recorded:
        return recorded_rows(name)
    measure = partial(benchmarks.run, name)
    return measured_or_recorded(name, measure) if gpulab.gpu() else measure()
