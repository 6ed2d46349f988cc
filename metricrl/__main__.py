"""The command line: ``python -m metricrl figure2 --out DIR``."""

import argparse
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from .environment import HEIGHT, STARTS
from .experiment.records import to_csv, write_files
from .figure2 import TEST_STEPS, TRAIN_STEPS, WIDTHS, run_figure2
from .plots import STYLE, plot_figure2
from .validation import check_count, check_table_size


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m metricrl",
        description="Run the paper's experiment; write figure2.png and figure2.csv.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    flag = parser.add_argument
    flag("command", choices=["figure2"], help="rebuild the paper's Figure 2")
    flag("--out", type=Path, required=True, metavar="DIR", help="made if missing")
    flag("--widths", type=int, nargs="+", default=WIDTHS, help="of the images")
    flag("--trials", type=int, default=20, help="at each width")
    flag("--seed", type=int, default=0, help="of all the trials")
    flag("--start", choices=STARTS, default="blank", help="the first image")
    flag("--jobs", type=int, default=-1, help="workers; -1 is every core")
    return parser


def _figure2(out: Path, widths: Sequence[int], **options: Any) -> None:
    """Check the flags and the folder, and only then start the long run."""
    pixels = HEIGHT * max(check_count(width, "--widths") for width in widths)
    check_table_size(TRAIN_STEPS + TEST_STEPS, "steps", pixels, "pixels (--widths)")
    check_count(options["trials"], "--trials")
    check_count(options["seed"], "--seed", least=0)
    if options["jobs"] != -1:
        check_count(options["jobs"], "--jobs, unless it is -1,")
    out.mkdir(parents=True, exist_ok=True)
    write_files(out, {})
    table, picture = out / "figure2.csv", out / "figure2.png"
    if table.is_dir() or picture.is_dir():
        raise IsADirectoryError(f"{table.name} or {picture.name} is a folder there")

    rows = run_figure2(list(dict.fromkeys(widths)), progress=True, **options)
    with rc_context(STYLE):
        figure, png = Figure(), io.BytesIO()
        plot_figure2(rows, ax=figure.subplots())
        figure.savefig(png, format="png", dpi=130)
    write_files(out, {table.name: to_csv(rows), picture.name: png.getvalue()})
    print(f"Wrote {picture} and {table}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    parser = _parser()
    flags = vars(parser.parse_args(argv))
    del flags["command"]
    try:
        _figure2(**flags)
    except ValueError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"--out: cannot write in {flags['out']}: {error}")
    except KeyboardInterrupt:
        print("metricrl: interrupted; no file was changed", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    # An exception lets joblib end its workers; the default action would not.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
