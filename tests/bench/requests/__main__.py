"""Times the requests that engines make, on a real model's logits.

`prepare` fetches what a run needs, without a GPU. `run` prints a CSV and writes it. `table` prints
that file as Markdown. The library is $TOKENDRAW_LIBRARY, or else the one in $TOKENDRAW_BUNDLE.
"""

import argparse
import sys
from pathlib import Path

from tests.bench.peers.cells import CUMULATIVE, RACE, ROOT
from tests.bench.requests import results
from tests.bench.requests.catalog import SETS


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.bench.requests", description=__doc__)
    add = parser.add_argument
    add("command", nargs="?", choices=["prepare", "run", "table"], default="run")
    add("--set", choices=SETS, default="main", help="the twelve requests, or other ordinary ones")
    add("--csv", type=Path, help="the run's file; by default out/bench/requests_SET.csv")
    add("--only", nargs="+", metavar="REQUEST", help="run only these requests of the set")
    add("--draw", choices=[RACE, CUMULATIVE], help="name a draw, in place of the default")
    add("--vllm", action="store_true", help="also time vLLM's sampler, on the main set")
    add("--earlier", type=Path, help="an earlier run's CSV, for the table to compare with")
    arguments = parser.parse_args()
    if unknown := set(arguments.only or ()) - {cell.mode for cell in SETS[arguments.set]}:
        parser.error(f"the set {arguments.set} has no {', '.join(sorted(unknown))}")
    if arguments.vllm and arguments.set != "main":
        parser.error("--vllm times only the main set")
    if arguments.earlier and arguments.command != "table":
        parser.error("--earlier is an option of `table`")
    return arguments


def main():
    arguments = parse_arguments()
    path = arguments.csv or ROOT / "out" / "bench" / f"requests_{arguments.set}.csv"
    # Each command imports only what it needs: the machines that run them differ.
    if arguments.command == "prepare":
        from tests.bench.requests.prepare import prepare

        prepare()
    elif arguments.command == "table":
        earlier = results.read(arguments.earlier) if arguments.earlier else ()
        print(*results.table(results.read(path), earlier), sep="\n")
    else:
        from tests.bench.requests.run import run

        cells = [c for c in SETS[arguments.set] if not arguments.only or c.mode in arguments.only]
        rows = run(cells, draw=arguments.draw, vllm=arguments.vllm)
        results.write(sys.stdout, rows)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            results.write(file, rows)
        if any(row.error for row in rows):
            sys.exit("tokendraw failed a request")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
