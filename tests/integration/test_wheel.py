"""The wheel is complete, and works in a venv that has neither the checkout nor any undeclared package."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow  # CI runs these separately, with `make test-wheel`

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
WHEEL_PATH_BY_SOURCE_DIRECTORY = {
    "memrl": "memrl",
    "agents": "memrl/agents",
    "envs": "memrl/envs",
    "configs": "memrl/configs",
}


def run_command(*command, cwd=ROOT):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def resolve_distributions(requirements):
    """Return the installed distributions that `requirements` transitively need, without extras."""
    distributions = {}
    pending = list(requirements)
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        package = distribution(requirement.name)
        if package.name not in distributions:
            distributions[package.name] = package
            pending += package.requires or []
    return distributions.values()


@pytest.fixture(scope="module")
def tracked_files():
    names = run_command("git", "ls-files", "-z").split("\0")
    return [Path(name) for name in names if (ROOT / name).is_file()]


@pytest.fixture(scope="module")
def expected_wheel_files(tracked_files):
    return {
        "/".join([WHEEL_PATH_BY_SOURCE_DIRECTORY[file.parts[0]], *file.parts[1:]])
        for file in tracked_files
        if file.parts[0] in WHEEL_PATH_BY_SOURCE_DIRECTORY
    }


@pytest.fixture(scope="module")
def wheel(tracked_files, tmp_path_factory):
    """Build from a copy, because setuptools creates build/ in the source directory."""
    source_directory = tmp_path_factory.mktemp("source")
    wheel_directory = tmp_path_factory.mktemp("wheel")
    for file in tracked_files:
        (source_directory / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, source_directory / file)
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", wheel_directory, source_directory)
    shutil.rmtree(source_directory)
    return next(wheel_directory.glob("memrl-*.whl"))


@pytest.fixture(scope="module")
def wheel_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if ".dist-info/" not in name}


@pytest.fixture(scope="module")
def venv_directory(wheel, tmp_path_factory):
    """A venv with only the wheel and its declared dependencies."""
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
    # The dependencies are symlinked, because reinstalling torch takes most of a minute.
    link_targets = {
        file.parts[0]: package.locate_file(file.parts[0])
        for package in resolve_distributions(PYPROJECT["project"]["dependencies"])
        for file in package.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    for name, target in link_targets.items():
        (site_packages / name).symlink_to(target)
    run_command(
        sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", "--no-deps", wheel
    )
    return directory


def test_wheel_contains_exactly_the_tracked_package_files(wheel_files, expected_wheel_files):
    assert wheel_files == expected_wheel_files


@pytest.mark.parametrize(
    "name",
    [
        "memrl/__init__.pyi",  # lazy-loader reads the public API from it at run time
        "memrl/py.typed",
        "memrl/comparison/atari_reference.csv",
        "memrl/configs/config.yaml",
        "memrl/configs/agent/nec.yaml",
        "memrl/inspection/assets/main.js",
    ],
)
def test_wheel_contains_package_data(wheel_files, name):
    assert name in wheel_files


def test_installed_wheel_provides_every_subpackage(venv_directory, expected_wheel_files, tmp_path):
    directories = {Path(name).parent for name in expected_wheel_files if name.endswith(".py")}
    packages = sorted(".".join(directory.parts) for directory in directories)
    assert "memrl.envs.doom.maze" in packages
    script = "import importlib, sys\nfor name in sys.argv[1:]: print(importlib.import_module(name).__file__)"
    output = run_command(venv_directory / "bin/python", "-c", script, *packages, cwd=tmp_path)
    for package, file in zip(packages, output.splitlines(), strict=True):
        assert Path(file).is_relative_to(venv_directory), package


def test_installed_wheel_trains_and_inspects_nec(venv_directory, tmp_path):
    executable = venv_directory / "bin/memrl"
    settings = "agent=nec env=vizdoom steps=200 env.count=2 env.max_tics=200 eval_episodes=1 threads=1"
    output = run_command(executable, "train", *settings.split(), "out=maze", cwd=tmp_path)
    assert "Trained 200 steps" in output
    run_command(executable, "inspect", "maze", "steps=20", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["maze", "maze.html"]
    assert "<script" in (tmp_path / "maze.html").read_text("utf-8")
