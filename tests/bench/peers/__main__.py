"""Times tokendraw beside other samplers. TOKENDRAW_BUNDLE names the bundle to measure."""

import argparse
import sys
from pathlib import Path

from tests.bench.peers.cells import ROOT


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.bench.peers", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("prepare", help="fetch and compile the peers; needs no GPU")

    gpu = commands.add_parser("gpu", help="time our kernels, the floor and the peers on an H100")
    gpu.add_argument("--out", type=Path, default=ROOT / "out" / "bench", help="folder of results")
    gpu.add_argument("--only-ours", action="store_true", help="leave out the peers")
    gpu.add_argument("--smoke", action="store_true", help="two shapes, with full tracebacks")
    gpu.add_argument("--earlier", type=Path, help="a run's peers.csv, also to compare with")
    gpu.add_argument("--lm-head", action="store_true", help="then do lm-head, into lm_head.md too")

    commands.add_parser("lm-head", help="print what our call adds to a graph behind an LM head")
    commands.add_parser("drafts", help="time the verifying of drafts, ours and the peers'")

    report = commands.add_parser("report", help="print Markdown tables and draw a plot")
    report.add_argument("csv", type=Path, help="a run's peers.csv")
    report.add_argument("png", type=Path, help="where the plot goes")
    report.add_argument("--earlier", type=Path, help="a run whose peers and floors count too")
    report.add_argument("--merged", type=Path, help="where a CSV of the two runs goes")

    commands.add_parser("cpu", help="time our CPU backend and llama.cpp's chain on one core")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    # Each command imports only what it needs: the machines that run them differ.
    if arguments.command == "prepare":
        from tests.bench.peers.prepare import prepare

        prepare()
    elif arguments.command == "gpu":
        from tests.bench.peers.run import run

        options = {name: getattr(arguments, name) for name in ("only_ours", "smoke", "earlier")}
        passed = run(arguments.out, **options)
        if arguments.lm_head:
            from tests.bench.peers import lm_head

            (arguments.out / "lm_head.md").write_text(table := lm_head.table())
            print(f"\n{table}", end="")
        if not passed:
            sys.exit("tokendraw failed a check")
    elif arguments.command == "lm-head":
        from tests.bench.peers import lm_head

        print(lm_head.table(), end="")
    elif arguments.command == "drafts":
        from tests.bench.peers import drafts

        if not drafts.run():
            sys.exit("tokendraw failed a check")
    elif arguments.command == "report":
        from tests.bench.peers.report import report

        report(arguments.csv, arguments.png, earlier=arguments.earlier, merged=arguments.merged)
    else:
        from tests.bench.peers.cpu import compare

        compare()


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(str(error))
