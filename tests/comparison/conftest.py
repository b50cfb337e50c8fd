import itertools

import pytest
from helpers.comparison import write_synthetic_run

from memrl.comparison import plots


@pytest.fixture
def runs_directory(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def write_run(runs_directory):
    """`write_synthetic_run` into a subdirectory of `runs_directory`, by default run00, run01 and so on."""
    run_indices = itertools.count()

    def write(*args, name=None, **kwargs):
        return write_synthetic_run(runs_directory / (name or f"run{next(run_indices):02}"), *args, **kwargs)

    return write


@pytest.fixture
def stub_plots(monkeypatch):
    """Replace each plot with the name of its measure, since rendering is slow."""
    monkeypatch.setattr(plots, "plot_curves", lambda groups, measures, x_axis: measures[0])
    monkeypatch.setattr(plots, "render_png", str.encode)
