"""Record the first episodes of an evaluation as an MP4 or a GIF."""

import math
import os
import shutil
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from memrl.env import Env
from memrl.errors import InputError
from memrl.step import Step
from memrl.training.frame_recorder import FrameRecorder
from memrl.utils.files import atomic_write, expand_user, path_exists_strict

_TARGET_SIDE = 640  # pixels; small frames are scaled up by the largest integer factor that fits
_MAX_SIDE = 2048  # media players reject much larger H.264 frames
_MAX_FRAME_RATES = {".mp4": 240, ".gif": 50}  # browsers slow a faster GIF to 10 frames a second


class VideoRecorder:
    """Buffers frames in `spool`, because episodes run in parallel and the video shows them in sequence."""

    def __init__(self, path: Path, episode_count: int, spool: IO[bytes]) -> None:
        self._path = path
        self._episode_count = episode_count
        self._spool = spool
        self._frame_spans: dict[int, list[tuple[int, int]]] = defaultdict(
            list
        )  # offset and length, by episode
        self._frame_size: tuple[int, int] | None = None

    def wrap_env(self, env: Env, env_count: int) -> FrameRecorder:
        """Return the env to step instead of `env`, which must not have been reset yet."""
        self._recorder = FrameRecorder(env, range(min(env_count, self._episode_count)))
        self._episode_indices = {env_index: env_index for env_index in self._recorder.env_indices}
        self._next_episode_index = env_count
        return self._recorder

    def record_first_frames(self) -> None:
        """Call after the first reset."""
        for env_index in self._episode_indices:
            self._store_frame(env_index, self._recorder.current_frames[env_index])

    def record_step(self, outcome: Step) -> None:
        """Call after each step. Episodes are indexed in the order of starting, as in `Episodes`."""
        for env_index in self._recorder.env_indices:
            self._store_frame(env_index, self._recorder.outcome_frames[env_index])
        for env_index in np.flatnonzero(outcome.last).tolist():
            self._episode_indices[env_index] = self._next_episode_index
            self._next_episode_index += 1
            if self._episode_indices[env_index] < self._episode_count:
                self._store_frame(env_index, self._recorder.current_frames[env_index])
            else:
                self._recorder.env_indices.discard(env_index)

    def encode_video(self, file: IO[bytes]) -> None:
        assert self._frame_size
        suffix = self._path.suffix.lower()
        frames_per_second = np.clip(self._recorder.env.steps_per_second, 1, _MAX_FRAME_RATES[suffix])
        frame_rate = Fraction(float(frames_per_second)).limit_denominator(1000)
        size = _compute_output_size(*self._frame_size)
        frames = (
            frame.resize(size, Image.Resampling.NEAREST) for frame in self._read_frames(self._frame_size)
        )
        encode_frames = _encode_gif if suffix == ".gif" else _encode_mp4
        encode_frames(file, frames, size, frame_rate)

    def _store_frame(self, env_index: int, pixels: np.ndarray | None) -> None:
        if pixels is None:
            raise InputError(
                f"no video: the env's observations are not images, and {self._recorder.env.why_no_render}"
            )
        frame = Image.fromarray(pixels).convert("RGB")
        self._frame_size = self._frame_size or frame.size
        data = zlib.compress(frame.resize(self._frame_size, Image.Resampling.NEAREST).tobytes(), level=1)
        self._frame_spans[self._episode_indices[env_index]].append((self._spool.tell(), len(data)))
        with _translate_write_errors(self._path):
            self._spool.write(data)

    def _read_frames(self, size: tuple[int, int]) -> Iterator[Image.Image]:
        for episode_index in sorted(self._frame_spans):
            for offset, length in self._frame_spans[episode_index]:
                self._spool.seek(offset)
                yield Image.frombytes("RGB", size, zlib.decompress(self._spool.read(length)))


def parse_video_path(name: str | os.PathLike[str]) -> Path:
    """Return the expanded path, or raise `InputError` if a video cannot be written there."""
    path = expand_user(name)
    if path.suffix.lower() not in _MAX_FRAME_RATES:
        raise InputError(f"the video's name must end in .mp4 or .gif, got {os.fspath(name)!r}")
    with _translate_write_errors(path):
        if path_exists_strict(path) and not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"cannot write the video {path}: it is a directory, or read-only")
        # Missing directories are created last, so that a failure leaves none.
        tempfile.TemporaryFile(dir=_find_existing_parent(path)).close()
    return path


@contextmanager
def record_video(path: Path, episodes: int) -> Iterator[VideoRecorder]:
    """Yield a recorder, and write `path` if the block succeeds. Until then all files are anonymous."""
    directory = _find_existing_parent(path)
    with tempfile.TemporaryFile(dir=directory) as spool, tempfile.TemporaryFile(dir=directory) as encoded:
        recorder = VideoRecorder(path, episodes, spool)
        yield recorder
        with _translate_write_errors(path):
            recorder.encode_video(encoded)
            encoded.seek(0)
            with atomic_write(path.resolve()) as file:
                shutil.copyfileobj(encoded, file)


def _find_existing_parent(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


@contextmanager
def _translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write the video {path}: {error.strerror}") from None


def _compute_output_size(width: int, height: int) -> tuple[int, int]:
    longest_side = max(width, height)
    scale = max(_TARGET_SIDE // longest_side, min(1, _MAX_SIDE / longest_side))

    def scale_side(side: int) -> int:
        return max(2 * math.ceil(int(side * scale) / 2), 2)  # yuv420p needs even sides

    return scale_side(width), scale_side(height)


def _encode_mp4(
    file: IO[bytes], frames: Iterator[Image.Image], size: tuple[int, int], rate: Fraction
) -> None:
    import av  # slow to import, and training does not use it

    with av.open(file, "w", format="mp4") as container:
        options = {"crf": "18", "preset": "veryfast"}
        stream = container.add_stream(
            "libx264", rate, options, width=size[0], height=size[1], pix_fmt="yuv420p"
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _encode_gif(
    file: IO[bytes], frames: Iterator[Image.Image], size: tuple[int, int], rate: Fraction
) -> None:
    """Pillow's `save` would hold every frame in memory. Each frame gets its own palette."""
    import av

    with av.open(file, "w", format="gif") as container:
        options = {"gifflags": "0", "global_palette": "0"}  # frame differencing assumes a constant palette
        stream = container.add_stream("gif", rate, options, width=size[0], height=size[1], pix_fmt="pal8")
        for frame in frames:
            indexed = frame.quantize(method=Image.Quantize.FASTOCTREE)
            colors = np.reshape(indexed.getpalette() or [], (-1, 3))
            argb_palette = np.full((256, 4), 255, np.uint8)
            argb_palette[: len(colors), 1:] = colors
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray((np.asarray(indexed), argb_palette), "pal8"))
            )
        container.mux(stream.encode())
