import sys

import pytest
from helpers.comparison import read_csv_rows

import memrl
from memrl.comparison import Table


@pytest.mark.usefixtures("stub_plots")
def test_tables_escape_user_text(write_run, runs_directory, tmp_path):
    write_run(score=-2.5, agent={"name": "=1+1|*x*\x1b[2J"}, env={"id": "@a"})
    out = tmp_path / "out"

    comparison = memrl.compare(runs_directory, out=out)

    (row,) = read_csv_rows(out / "comparison.csv")
    assert row["env"] == "'@a"
    assert row["agent"] == "'=1+1|*x*\\x1b[2J"
    assert row["return_mean"] == "-2.5"
    assert row["return_mean_low"] == ""
    assert read_csv_rows(out / "runs.csv")[0]["return"] == "-2.5"
    assert r"| =1+1\|\*x\*\\x1b\[2J |" in (out / "comparison.md").read_text()
    assert "\x1b" not in str(comparison)


def test_table_wraps_columns_to_terminal_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "16")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    table = Table([{"Env": "e", "Agent": name, "A": "1234", "Empty": "", "B": "5678"} for name in "xy"])
    blocks = ["  Agent  A\ne\n  x      1234\n  y      1234", "  Agent  B\ne\n  x      5678\n  y      5678"]
    assert str(table) == "\n\n".join(blocks)
