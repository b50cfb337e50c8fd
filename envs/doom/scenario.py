"""Locates a ViZDoom scenario's .cfg file and validates it, since an invalid one can hang the engine."""

import codecs
import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import vizdoom

from memrl.errors import InputError, make_unknown_name_error, match_name
from memrl.utils.files import expand_user

from .engine_pool import EngineFiles
from .wad import list_map_names

_BUNDLED_DIRECTORY = Path(vizdoom.scenarios_path)
_PACKAGE_DIRECTORY = Path(vizdoom.root_path)
# Groups: the key, the file type ("" for the executable), and the path.
_PATH_LINE = re.compile(
    r"^[^\S\n]*(doom_?(scenario|game|config)_?path|vizdoom_?path)[^\S\n]*=[^\S\n]*(\S.*)$", re.I | re.M
)
_MAP_LINE = re.compile(r"^[ \t]*doom_?map[ \t]*=", re.I | re.M)
_WARNING_BOILERPLATE = re.compile(r'^WARNING!.*?"\. |\. Lines? ignored\.$')
_NETWORK_ARGUMENTS = {"-host", "-join", "-net"}
_SINGLE_PLAYER_ONLY = "memrl supports single-player games only"
_UNSUPPORTED_SCENARIOS = {
    "oblige": "the scenario ships without a level; generate a WAD and reference it in a custom .cfg",
    "cig": f"the map is for network games, and {_SINGLE_PLAYER_ONLY}",
    "multi_duel": f"the map is for network games, and {_SINGLE_PLAYER_ONLY}",
}
_STDERR_FD = 2


def list_bundled_scenarios() -> list[str]:
    return sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.cfg"))


def normalize_scenario(scenario: str) -> str:
    """Return the canonical name of a bundled scenario, or the absolute path of a custom .cfg file."""
    path = expand_user(scenario)
    is_bare_name = path.name == scenario
    if is_bare_name and path.suffix.lower() != ".cfg":
        return match_name("env.scenario", scenario, list_bundled_scenarios())
    if is_bare_name and not path.exists() and path.stem in list_bundled_scenarios():
        return path.stem
    return str(path.absolute())


def load_scenario(scenario: str) -> tuple[str, EngineFiles]:
    """Read and validate a scenario.

    Args:
        scenario: A result of `normalize_scenario`.

    Returns:
        The text for `DoomGame.set_config`, without its path lines, and the files that those lines name.

    Raises:
        InputError: The scenario is unsupported or invalid, or one of its files is missing.
    """
    if scenario in _UNSUPPORTED_SCENARIOS:
        raise InputError(_UNSUPPORTED_SCENARIOS[scenario])
    path = Path(scenario) if Path(scenario).is_absolute() else _BUNDLED_DIRECTORY / f"{scenario}.cfg"
    config_text = _read_config_text(path)
    paths_by_type = {
        file_type.lower(): _resolve_path(key, value, path.parent)
        for key, file_type, value in _PATH_LINE.findall(config_text)
    }
    # ViZDoom's parser cannot represent every path, and does not treat a no-break space as whitespace.
    config_text = _PATH_LINE.sub("", config_text).replace("\xa0", " ")
    game = _parse_config(config_text)

    game_wad = paths_by_type.get("game", _PACKAGE_DIRECTORY / "freedoom2.wad")
    scenario_wad = paths_by_type.get("scenario")
    map_names = list_map_names(game_wad)
    if scenario_wad:
        # For a map that the scenario lacks, the engine would silently load the base game's map of that name.
        map_names = list_map_names(scenario_wad) or map_names
    if not map_names:
        raise InputError(f"{game_wad} contains no map")
    map_name = game.get_doom_map().upper()
    if map_name not in map_names:
        if _MAP_LINE.search(config_text):
            raise make_unknown_name_error("doom_map", map_name, map_names)
        map_name = map_names[0]
    files = EngineFiles(
        game_wad, scenario_wad, ini_file=paths_by_type.get("config"), executable=paths_by_type.get("")
    )
    return f"{config_text}\ndoom_map = {map_name}\n", files


def _read_config_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 or cp1252, and drop the byte-order mark, which ViZDoom reads as part of a key."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InputError("not a text file; expected the .cfg that references the WAD")
    return "\n".join(text.splitlines())


def _parse_config(config_text: str) -> vizdoom.DoomGame:
    game = vizdoom.DoomGame()
    # ViZDoom reports an invalid line only by printing to stderr from C++.
    with _capture_stderr() as stderr:
        if not game.set_config(config_text):
            stderr.seek(0)
            warning = stderr.readline().decode(errors="replace").strip()
            raise InputError(_WARNING_BOILERPLATE.sub("", warning))
    if _NETWORK_ARGUMENTS & set(game.get_game_args().lower().split()):
        raise InputError(f"game_args starts a network game, and {_SINGLE_PLAYER_ONLY}")
    return game


def _resolve_path(key: str, value: str, config_directory: Path) -> Path:
    """Resolve a path relative to the .cfg file or, for a base game, to the vizdoom package."""
    name = value.strip().strip('"').replace("\\", "/")
    candidates = [config_directory / name]
    if "game" in key.lower():
        candidates.append(_PACKAGE_DIRECTORY / name)
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise InputError(f"{key}={name}: no file at {' or '.join(map(str, candidates))}")


@contextlib.contextmanager
def _capture_stderr() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        original_fd = os.dup(_STDERR_FD)
        os.dup2(file.fileno(), _STDERR_FD)
        try:
            yield file
        finally:
            os.dup2(original_fd, _STDERR_FD)
            os.close(original_fd)
