import csv

import pytest
import torch
from hypothesis import settings

import memrl

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield  # xdist cannot send output that names a path which is not UTF-8
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    return report


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def train(tmp_path):
    """train("agent=… env=… KEY=VALUE …") into a new directory, on the CPU and with no final evaluation."""

    def run(line, out=None):
        overrides = dict(word.split("=", 1) for word in line.split())
        values = {"eval_episodes": 0, "threads": 1, "device": "cpu"} | overrides
        out = out or tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        return memrl.train(values.pop("agent"), values.pop("env"), values, out=out, quiet=True)

    return run


@pytest.fixture
def read_csv_rows():
    """Read the rows of a run's CSV file, without the wall-clock column."""

    def read(run, name="episodes.csv"):
        with (getattr(run, "path", run) / name).open(newline="") as file:
            return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]

    return read
