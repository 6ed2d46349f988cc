"""What every benchmark shares: its flags, and how its rows reach the book."""

import argparse
import json
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count

from metricrl.records import RECORDS, to_csv, write_files

# The defaults were chosen on other seeds than this one and the chapters' seed, 0.
REPORT_SEED = 2013


def flags(description, parts=()):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser.parse_args()


def hardware():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    name = model.group(1) if model else platform.processor() or platform.machine()
    return f"{cpu_count()} cores of {name}, {platform.system()}"


def record(name, rows, packages=(), versions=None):
    packages = ["numpy", "scipy", "scikit-learn", "gymnasium", *packages]
    about = {
        "command": f"python tests/benchmarks/{Path(sys.argv[0]).name}",
        "hardware": hardware(),
        "versions": {"Python": platform.python_version()}
        | {package: version(package) for package in packages}
        | (versions or {}),
    }
    rounded = [
        {key: float(f"{v:.5g}") if isinstance(v, float) else v for key, v in r.items()}
        for r in rows
    ]
    files = {
        f"{name}.csv": to_csv(rounded),
        f"{name}.json": (json.dumps(about, indent=2) + "\n").encode(),
    }
    write_files(RECORDS, files)
    print(f"Recorded {len(rows)} rows as {name}.csv")
