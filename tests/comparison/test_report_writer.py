import hashlib
import shutil

import pytest
from helpers.comparison import read_csv_rows

import memrl

pytestmark = pytest.mark.usefixtures("stub_plots")


def test_write_report_replaces_and_deletes_only_unmodified_files(write_run, tmp_path):
    out = tmp_path / "out"
    memrl.compare(write_run(evaluations=[(500, 1.0)]), out=out)
    shutil.copy(out / "comparison.csv", out / "copy.csv")
    (out / "evaluation_time.png").write_text("edited")

    memrl.compare(write_run(score=7.0), out=out)

    assert read_csv_rows(out / "comparison.csv")[0]["return_mean"] == "7"
    assert (out / "copy.csv").exists()
    assert [file.read_text() for file in out.glob("evaluation*")] == ["edited"]


def test_write_report_writes_nothing_if_it_would_overwrite_modified_file(write_run, tmp_path):
    out = tmp_path / "out"
    memrl.compare(write_run(score=7.0), out=out)
    (out / "runs.csv").write_text("my notes")
    original_contents = {file: file.read_bytes() for file in out.iterdir()}

    with pytest.raises(memrl.InputError, match=r"runs\.csv was not written by compare"):
        memrl.compare(write_run(evaluations=[(500, 1.0)]), out=out)

    assert {file: file.read_bytes() for file in out.iterdir()} == original_contents


def test_write_report_reads_released_manifest_format(write_run, tmp_path):
    (tmp_path / "runs.csv").write_bytes(b"old")
    (tmp_path / ".memrl-compare").write_text(f"{hashlib.sha256(b'old').hexdigest()}  runs.csv")
    memrl.compare(write_run(score=7.0), out=tmp_path)
    assert read_csv_rows(tmp_path / "runs.csv")[0]["return"] == "7"
