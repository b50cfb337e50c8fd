import json
import sys

import av
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence

import memrl
from memrl.cli import main
from memrl.training import video


class FrameCounterEnv(memrl.Env):
    """A frame's red channel is the episode's length, which the seed determines. Green is the time step."""

    steps_per_second = 125
    lengths = ()  # of the episodes started, in order

    def __init__(self, settings):
        self.spec = memrl.EnvSpec(memrl.ObservationSpec((3, 3, 641), "uint8"), spaces.Discrete(2))
        self.length, self.time = np.zeros((2, settings.count), int)

    def reset(self, rows, seeds):
        self.length[rows], self.time[rows] = 1 + seeds % 7, 0
        FrameCounterEnv.lengths += tuple(self.length[rows])
        return memrl.Step.start(self.make_frames()[rows])

    def step(self, actions):
        self.time += 1
        return memrl.Step.after(self.make_frames(), 1 + actions, self.time == self.length, False)

    def make_frames(self):
        colours = 30 * np.stack([self.length, self.time, 0 * self.time], 1).astype(np.uint8)
        return np.tile(colours[..., None, None], (3, 641))


def read_frames(path):
    if path.suffix.lower() == ".gif":
        with Image.open(path) as gif:
            return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode()]


@pytest.fixture
def run(train, tmp_path):
    (tmp_path / "videos").mkdir()
    return train(f"agent=random env={__name__}:FrameCounterEnv steps=10")


@pytest.mark.parametrize(
    ("name", "episodes", "options", "expected_episode_count"),
    [("a.mp4", 20, {}, 3), ("new/é b.GIF", 30, {"video_episodes": 25}, 25), ("a.MP4", 2, {}, 2)],
)
def test_video_shows_complete_episodes_in_order(
    run, tmp_path, name, episodes, options, expected_episode_count
):
    expected, path = run.evaluate(episodes), tmp_path / name
    FrameCounterEnv.lengths = ()
    assert memrl.evaluate(run, episodes=episodes, video=path, **options) == expected
    frames = read_frames(path)
    assert frames[0].shape == (4, 642, 3)
    assert [np.rint(frame[1, 300, :2] / 30).tolist() for frame in frames] == [
        [length, time]
        for length in FrameCounterEnv.lengths[:expected_episode_count]
        for time in range(length + 1)
    ]


def test_eval_command_writes_h264_yuv420p(train, tmp_path, capsys):
    run = train("agent=random env=i_maze env.length=2 env.max_steps=4 steps=10")
    assert (
        main(["eval", str(run.path), "--video", str(tmp_path / "a.mp4"), "video_episodes=2", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["episodes"] == 100
    with av.open(tmp_path / "a.mp4") as container:
        (stream,), frame = container.streams, next(container.decode())
        assert (stream.average_rate, stream.frames) == (8, 10)
        assert (frame.format.name, frame.width, frame.height) == ("yuv420p", 6 * 80, 6 * 96)
    assert b"avc1" in (tmp_path / "a.mp4").read_bytes()  # H.264


def test_gif_frame_rate_is_capped(run, tmp_path):
    run.evaluate(1, video=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert (gif.info["duration"], gif.info["loop"]) == (20, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--video", "a.avi"], "must end in .mp4 or .gif"),
        (["--video", ""], "must end in .mp4 or .gif"),
        (["--video", "directory.mp4"], "it is a directory"),
        (["--video", "file/a.mp4"], "Not a directory"),
        (["--video", "a" * 300 + ".mp4"], "too long"),
        (["--video", "a.mp4", "video_episodes=0"], "video_episodes"),
        (["video=a.mp4"], "--video FILE"),
        (["video_episodes=1"], "--video FILE"),
    ],
)
def test_eval_command_rejects_video_path_before_evaluating(
    run, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(directory := tmp_path / "videos")
    (directory / "directory.mp4").mkdir()
    (directory / "file").touch()
    FrameCounterEnv.lengths = ()
    assert main(["eval", str(run.path), "--trust", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not FrameCounterEnv.lengths
    assert len(list(directory.iterdir())) == 2


def test_video_without_frames_raises_with_cause(train, tmp_path, monkeypatch):
    run = train("agent=random env=gym steps=10")
    monkeypatch.setattr(run.agent, "act", None)
    with monkeypatch.context() as patch, pytest.raises(memrl.InputError, match=r"not images.*pygame"):
        patch.setitem(sys.modules, "pygame", None)
        run.evaluate(video=tmp_path / "new" / "a.mp4")
    assert list(tmp_path.iterdir()) == [run.path]


@pytest.mark.parametrize(
    "target", [(FrameCounterEnv, "step"), (Image.Image, "quantize"), (video.shutil, "copyfileobj")]
)
def test_video_interruption_preserves_existing_file(run, tmp_path, monkeypatch, target):
    def raise_interrupt(*arguments, **options):
        raise KeyboardInterrupt

    (path := tmp_path / "videos" / "a.gif").write_bytes(b"earlier")
    monkeypatch.setattr(*target, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run.evaluate(2, video=path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"earlier"


def test_gif_frames_have_separate_palettes(tmp_path):
    colors = np.random.default_rng(0).integers(256, size=(300, 3)).tolist()
    frames = (Image.new("RGB", (2, 2), tuple(color)) for color in colors)
    with (tmp_path / "a.gif").open("wb") as file:
        video._encode_gif(file, frames, (2, 2), rate=10)
    assert [frame[0, 0].tolist() for frame in read_frames(tmp_path / "a.gif")] == colors
