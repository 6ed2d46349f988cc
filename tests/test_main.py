import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from metricrl import __main__ as cli


def test_writes_the_figure_and_its_rows(tmp_path):
    out = tmp_path / "new" / "folder"
    flags = ["--out", out, "--widths", "1", "--trials", "1", "--jobs", "1"]
    command = [sys.executable, "-m", "metricrl", "figure2", *flags]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    header, *rows = (out / "figure2.csv").read_text().splitlines()
    assert header == "width,method,trial,success_rate"
    methods = ["metric_learning", "least_squares", "least_squares_basic"]
    assert [row.split(",")[:3] for row in rows] == [["1", m, "0"] for m in methods]
    assert plt.imread(out / "figure2.png").std() > 0 and "3/3" in done.stderr


@pytest.mark.parametrize(
    "flag",
    [
        "--widths 0",
        "--widths 1 x",
        "--widths 9999999",
        "--trials 0",
        "--seed -1",
        "--start full",
        "--jobs 0",
        "--fast",
        "--out file/x",
    ],
)
def test_a_bad_flag_is_named_before_any_work(flag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="2"):
        cli.main(["figure2", "--out", "out", *flag.split()])
    line = capsys.readouterr().err.splitlines()[-1]
    assert flag.split()[0] in line and not (tmp_path / "out").exists()


def test_an_interrupted_run_leaves_earlier_files_whole(tmp_path, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    (tmp_path / "figure2.csv").write_text("earlier")
    monkeypatch.setattr(cli, "run_figure2", interrupt)
    assert cli.main(["figure2", "--out", str(tmp_path)]) == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
