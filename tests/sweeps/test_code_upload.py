import sys

import pytest
from helpers.sweeps import parse_arguments, write_user_agent

from memrl.configuration.yaml_io import read_settings_file
from memrl.sweeps.code_upload import collect_source_files, install_source_files
from memrl.sweeps.job import Job
from memrl.sweeps.trials import resolve_trials


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "my_helper", raising=False)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if not path.endswith("my code")])
    (trial,) = resolve_trials(parse_arguments(write_user_agent(tmp_path)))
    user_code = [*trial.config.find_user_code().values(), "gymnasium.envs:Any-v0"]
    return Job(tmp_path / "run", trial.config.to_yaml(), 1, tmp_path, *collect_source_files(user_code))


@pytest.fixture
def config_file(job, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(job.config_yaml)
    return file


def test_collect_source_files_includes_only_user_modules(job, tmp_path):
    code_directory = tmp_path / "my code"
    assert set(job.source_files) == {str(code_directory / name) for name in ("my_agent.py", "my_helper.py")}


def test_install_source_files_uses_identical_originals(job, config_file, tmp_path):
    assert install_source_files(job, config_file, tmp_path / "copy") == [str(tmp_path / "my code")]
    assert config_file.read_text() == job.config_yaml


def test_install_source_files_uses_copies_if_an_original_differs(job, config_file, tmp_path):
    (tmp_path / "my code" / "my_helper.py").write_text("an older version")
    (import_path,) = install_source_files(job, config_file, tmp_path / "copy")
    assert import_path.startswith(str(tmp_path / "copy"))
    assert read_settings_file(config_file)["agent"]["name"] == f"{import_path}/my_agent.py:MyAgent"
