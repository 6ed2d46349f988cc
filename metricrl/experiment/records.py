"""Result files: written whole or not at all, and read back by the book."""

import csv
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import Row

RECORDS = Path(__file__).parents[2] / "book" / "records"


def to_csv(rows: Sequence[Row]) -> bytes:
    """Format rows as CSV. The header is every key, in order of appearance."""
    header = list({key: None for row in rows for key in row})
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write files into `folder`, replacing earlier ones only once all are complete."""
    with TemporaryDirectory(dir=folder, prefix=".partial-") as staging:
        for name, content in contents.items():
            Path(staging, name).write_bytes(content)
        for name in contents:
            os.replace(Path(staging, name), folder / name)


def read_record(name: str) -> tuple[Any, str]:
    """Read one of the book's recorded benchmarks.

    This needs pandas, and a clone that was installed with ``pip install -e``. Records
    are not part of the package, so it cannot work from a wheel or a git URL. A chapter
    that is downloaded as a notebook brings its own records.

    Parameters
    ----------
    name : str
        The stem of a file in ``book/records``, such as "figure2".

    Returns
    -------
    rows : pandas.DataFrame
        One row for each run.
    provenance : str
        The commit, the command, the hardware and the versions.
    """
    path = RECORDS / f"{name}.csv"
    if not path.exists():
        names = ", ".join(sorted(other.stem for other in RECORDS.glob("*.csv")))
        raise FileNotFoundError(
            f"{path} is missing. The records there are: {names}."
            if names
            else f"{path} is missing. Records ship with the repository, not the wheel: "
            "install a clone with `pip install -e`."
        )
    import pandas

    about = json.loads(path.with_suffix(".json").read_text())
    versions = ", ".join(f"{key} {value}" for key, value in about["versions"].items())
    provenance = (
        f"Recorded at commit {about['commit']} by “{about['command']}” on "
        f"{about['hardware']}; {versions}. {about.get('note', '')}"
    )
    return pandas.read_csv(path), provenance.strip()


def agreement(live: Any, recorded: Any, column: str, within: float = 0.03) -> float:
    """Return the share of rerun rows whose `column` differs by at most `within`.

    `live` and `recorded` are DataFrames, matched on every other column of `live`. Other
    hardware rounds differently and can send a fit elsewhere, so a few rows may differ.
    """
    keys = [name for name in live.columns if name != column]
    both = live.merge(recorded, on=keys, how="left", suffixes=("", "_recorded"))
    return float(((both[column] - both[f"{column}_recorded"]).abs() <= within).mean())
