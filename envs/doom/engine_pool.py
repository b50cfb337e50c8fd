"""Starts, calls, restarts and stops ViZDoom engines without leaking processes, files or shared memory."""

import contextlib
import logging
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import vizdoom

from memrl.errors import EnvError, InputError
from memrl.utils.system_resources import count_available_cores

from .cpu_affinity import EngineAffinity

logger = logging.getLogger("memrl")

_MAX_START_ATTEMPTS = 3
_MAX_RESTARTS_PER_EPISODE = 5
_ENGINE_ERRORS = (
    vizdoom.FileDoesNotExistException,
    vizdoom.MessageQueueException,
    vizdoom.SharedMemoryException,
    vizdoom.ViZDoomErrorException,
    vizdoom.ViZDoomIsNotRunningException,
    vizdoom.ViZDoomUnexpectedExitException,
)


@dataclass(frozen=True)
class EngineFiles:
    """The files that an engine starts from. None selects ViZDoom's default."""

    game_wad: Path | None = None
    scenario_wad: Path | bytes | None = None  # a path, or the file's contents
    ini_file: Path | None = None
    executable: Path | None = None


class EnginePool:
    """One headless, synchronous ViZDoom engine process per env.

    Args:
        game_factory: Returns a configured `DoomGame` on which `init` has not been called.
        files: The files that each engine starts from.
        env_count: Number of engines.
        max_threads: Maximum number of engines that run concurrently. None uses one per available core.

    Attributes:
        games: The running game of each env index. A restart replaces the entry.

    Raises:
        InputError: The engines fail to start.
    """

    def __init__(
        self,
        game_factory: Callable[[], vizdoom.DoomGame],
        files: EngineFiles,
        env_count: int = 1,
        max_threads: int | None = 1,
    ) -> None:
        self.games: dict[int, vizdoom.DoomGame] = {}
        self._game_factory = game_factory
        self._files = files
        self._env_count = env_count
        self._episode_commands: list[list[Callable[[vizdoom.DoomGame], Any]]] = [[] for _ in range(env_count)]
        self._episode_restarts = [0] * env_count
        self._restart_lock = threading.Lock()
        self._watchdogs: list[subprocess.Popen[bytes]] = []
        self._affinity = EngineAffinity() if sys.platform == "linux" else None
        self._thread_count = min(max_threads or count_available_cores(), env_count)
        self._executor = ThreadPoolExecutor(self._thread_count, "doom", initializer=_block_sigint)
        try:
            self._start_with_retries()
        except BaseException:
            self.close()
            raise

    def map_envs(self, function: Callable[[int], None], env_indices: Sequence[int]) -> None:
        """Call `function(env_index)` for each index, in parallel threads. Engine calls release the GIL."""

        def run_chunk(chunk: Sequence[int]) -> None:
            with self._affinity.pin_to_current_core(chunk) if self._affinity else contextlib.nullcontext():
                for env_index in chunk:
                    function(env_index)

        chunks = [env_indices[start :: self._thread_count] for start in range(self._thread_count)]
        futures = [self._executor.submit(run_chunk, chunk) for chunk in chunks[1:] if chunk]
        run_chunk(chunks[0])
        for future in futures:
            future.result()

    def call_with_restart[T](
        self, env_index: int, command: Callable[[vizdoom.DoomGame], T], starts_episode: bool = False
    ) -> T:
        """Return `command(game)`. If the engine has crashed, restart it and replay the episode's commands.

        Args:
            env_index: The env whose game is passed to `command`.
            command: May be replayed, so it must have no side effects outside the game.
            starts_episode: Whether `command` is the first of an episode. Earlier commands are discarded.

        Raises:
            EnvError: The engine exceeded the restart limit of one episode.
        """
        if starts_episode:
            self._episode_commands[env_index] = []
            self._episode_restarts[env_index] = 0
        self._episode_commands[env_index].append(command)
        try:
            return command(self.games[env_index])
        except _ENGINE_ERRORS as error:
            with self._restart_lock:
                return self._restart_and_replay(env_index, error)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)  # an engine must not be closed while a thread uses it
        with ThreadPoolExecutor(self._env_count) as executor:
            list(executor.map(vizdoom.DoomGame.close, self.games.values()))
        while self._watchdogs:
            with self._watchdogs.pop() as watchdog:
                watchdog.kill()

    def _start_with_retries(self) -> None:
        for attempt in range(_MAX_START_ATTEMPTS):
            try:
                self._start_engines(range(self._env_count))
            except _ENGINE_ERRORS as error:
                cause = _format_error(error)
            else:
                if attempt > 0:
                    logger.warning("A ViZDoom engine crashed during startup and was restarted.")
                return
        raise InputError(f"the engine did not start: {cause}")

    def _restart_and_replay(self, env_index: int, last_error: Exception) -> Any:
        while self._episode_restarts[env_index] < _MAX_RESTARTS_PER_EPISODE:
            self._episode_restarts[env_index] += 1
            try:
                self._start_engines([env_index])
                results = [command(self.games[env_index]) for command in self._episode_commands[env_index]]
            except _ENGINE_ERRORS as error:
                last_error = error
            else:
                logger.warning("ViZDoom engine %d crashed and was restarted; episode replayed.", env_index)
                return results[-1]
        raise EnvError(
            f"ViZDoom engine {env_index} crashed again after {_MAX_RESTARTS_PER_EPISODE} restarts in one "
            f"episode ({_format_error(last_error)}); check the available memory and the scenario"
        ) from None

    def _start_engines(self, env_indices: Sequence[int]) -> None:
        """Start an engine for each index, replacing any existing one."""
        if Path("_vizdoom.cfg").exists():
            raise InputError("./_vizdoom.cfg would override the scenario's settings; move or delete it")
        for env_index in self.games.keys() & env_indices:
            self.games[env_index].close()
        # The DoomGame of a crashed engine can be stuck mid-reset, so it is never reused.
        games = {env_index: self._game_factory() for env_index in env_indices}
        self.games |= games
        with (
            self._open_startup_directory() as directory,
            ThreadPoolExecutor(self._thread_count, initializer=_block_sigint) as executor,
        ):
            game_wad = _stage_wad(self._files.game_wad, directory / "game.wad")
            scenario_wad = _stage_wad(self._files.scenario_wad, directory / "scenario.wad")
            for env_index, game in games.items():
                _configure_headless(game)
                if game_wad:
                    game.set_doom_game_path(str(game_wad))
                if scenario_wad:
                    game.set_doom_scenario_path(str(scenario_wad))
                _stage_ini_file(game, self._files.ini_file, directory / f"{env_index}.ini")
                _stage_executable(game, self._files.executable, directory / f"{env_index}.sh")
            if sys.platform != "linux":
                # Without the launcher, engines share the working directory and would race to write in it.
                executor.submit(games[env_indices[0]].init).result()
            list(executor.map(vizdoom.DoomGame.init, games.values()))
            if self._affinity:
                for env_index, game in games.items():
                    pid_link = directory / f"{game.get_instance_id()}.engine" / "pid"
                    self._affinity.register_engine(env_index, int(pid_link.readlink().name))

    @contextlib.contextmanager
    def _open_startup_directory(self) -> Iterator[Path]:
        """Yield a temporary directory for starting engines, guarded by a new watchdog.

        Running engines need neither the directory nor their names in /dev/shm, so both are removed on exit.
        """
        with tempfile.TemporaryDirectory(prefix="memrl-doom-") as name, contextlib.ExitStack() as stack:
            directory = Path(name)
            if sys.platform == "linux":
                command = _build_script_command("watchdog.py", directory)
                watchdog = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
                )
                self._watchdogs = [process for process in self._watchdogs if process.poll() is None]
                self._watchdogs.append(watchdog)
                assert watchdog.stdin
                assert watchdog.stdout
                # On exit, closing stdin triggers the cleanup, and the read blocks until it is complete.
                stack.enter_context(watchdog.stdout)
                stack.callback(watchdog.stdout.read)
                stack.enter_context(watchdog.stdin)
            yield directory


def _format_error(error: Exception) -> str:
    return " ".join(str(error).split())


def _block_sigint() -> None:
    """Engines inherit the signal mask of the thread that starts them, so Ctrl-C cannot kill one mid-step."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _build_script_command(script_name: str, startup_directory: Path) -> list[str]:
    # -I keeps the script's directory off sys.path, so no sibling can shadow a standard module.
    script_path = Path(__file__).with_name(script_name)
    return [sys.executable, "-IS", str(script_path), str(os.getpid()), str(startup_directory)]


def _configure_headless(game: vizdoom.DoomGame) -> None:
    game.set_mode(vizdoom.Mode.PLAYER)
    game.set_window_visible(False)
    game.set_console_enabled(False)
    game.set_sound_enabled(False)
    game.set_audio_buffer_enabled(False)


def _stage_wad(wad: Path | bytes | None, staged_path: Path) -> Path | None:
    """Return a simple path to the WAD, since ViZDoom requires UTF-8 paths and rewrites some characters."""
    if isinstance(wad, bytes):
        staged_path.write_bytes(wad)
    elif wad is None or sys.platform == "win32":  # symlinks need privileges on Windows
        return wad
    else:
        staged_path.symlink_to(wad)
    return staged_path


def _stage_ini_file(game: vizdoom.DoomGame, ini_file: Path | None, staged_path: Path) -> None:
    """Give the engine a private copy, because it overwrites the file on exit."""
    if ini_file:
        shutil.copyfile(ini_file, staged_path)
    game.set_doom_config_path(str(staged_path))


def _stage_executable(game: vizdoom.DoomGame, executable: Path | None, wrapper_path: Path) -> None:
    """Set the engine's executable. On Linux it is a shell wrapper that runs launcher.py."""
    executable = executable or Path(vizdoom.exe_path)
    if sys.platform == "linux":
        command = shlex.join([*_build_script_command("launcher.py", wrapper_path.parent), str(executable)])
        wrapper_path.write_bytes(os.fsencode(f'#!/bin/sh\nexec {command} "$@" </dev/null >/dev/null\n'))
        wrapper_path.chmod(0o700)
        executable = wrapper_path
    game.set_vizdoom_path(str(executable))
