"""The command line: ``python -m metricrl figure2 --out DIR``."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from matplotlib import rc_context
from matplotlib.figure import Figure

from .environment import HEIGHT, STARTS
from .experiment.records import to_csv, write_files
from .figure2 import TEST_STEPS, TRAIN_STEPS, WIDTHS, run_figure2
from .plots import STYLE, plot_figure2
from .validation import MAX_FIT_CELLS

HEADER = ("width", "method", "trial", "success_rate")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"metricrl: error: {message}\n")


def _integer(least: int, most: float = float("inf")) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more; got {text}")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"must be {most} or less; got {text}")
        return int(text)

    return integer


def _parser() -> _Parser:
    parser = _Parser(prog="python -m metricrl")
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "figure2",
        help="rebuild the paper's Figure 2",
        description="Run the paper's experiment; write figure2.png and figure2.csv.",
    )
    flag = command.add_argument
    widest = MAX_FIT_CELLS // ((TRAIN_STEPS + TEST_STEPS) * HEIGHT)
    flag("--out", type=Path, required=True, metavar="DIR", help="made if missing")
    flag(
        "--widths",
        type=_integer(1, widest),
        nargs="+",
        default=WIDTHS,
        metavar="N",
        help="image widths (default: 1 5 10 25 50 100 200)",
    )
    flag("--trials", type=_integer(1), default=20, help="at each width (default: 20)")
    flag("--seed", type=_integer(0), default=0, help="of all the trials (default: 0)")
    flag(
        "--start", choices=STARTS, default="blank", help="first image (default: blank)"
    )
    flag("--jobs", type=int, default=-1, help="workers (default: -1, every core)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.jobs < 1 and args.jobs != -1:
        parser.error(f"argument --jobs: must be 1 or more, or -1; got {args.jobs}")
    table, picture = args.out / "figure2.csv", args.out / "figure2.png"
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        write_files(args.out, {})  # every step of the last one, before the long run
    except OSError as error:
        parser.error(f"argument --out: cannot write in {args.out}: {error.strerror}")
    if table.is_dir() or picture.is_dir():
        parser.error(
            f"argument --out: {table.name} or {picture.name} is a folder there"
        )
    try:
        rows = run_figure2(
            list(dict.fromkeys(args.widths)),
            trials=args.trials,
            seed=args.seed,
            start=args.start,
            jobs=args.jobs,
            progress=True,
        )
        png = io.BytesIO()
        with rc_context(STYLE):
            figure = Figure()
            plot_figure2(rows, ax=figure.subplots())
            figure.savefig(png, format="png", dpi=130)
    except KeyboardInterrupt:
        print("metricrl: interrupted; no file was changed", file=sys.stderr)
        return 130
    files = {table.name: to_csv(rows, HEADER), picture.name: png.getvalue()}
    try:
        write_files(args.out, files)
    except OSError as error:
        parser.error(f"argument --out: cannot write in {args.out}: {error.strerror}")
    print(f"Wrote {picture} and {table}")
    return 0


if __name__ == "__main__":
    # An exception lets joblib end its workers; the default action would not.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
