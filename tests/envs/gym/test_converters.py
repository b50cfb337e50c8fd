import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Sequence, Text, Tuple
from memrl.envs.gym.converters import ObservationConverter, build_action_converter

from memrl.errors import InputError


def make_image_space(*shape):
    return Box(0, 255, shape, np.uint8)


def convert_observation(space, value):
    converter = ObservationConverter(space, max_side=84, max_items=2)
    out = np.zeros(converter.spec.shape, converter.spec.dtype)
    converter.write(value, out)
    return out


@pytest.mark.parametrize(
    ("space", "value", "dtype", "expected"),
    [
        (Box(-9, 9, (2, 2), np.float64), [[1, 2], [3, 4.5]], "float32", [1, 2, 3, 4.5]),
        (Box(-9, 9, ()), 2.5, "float32", [2.5]),
        (Box(-9, 9, (2,), np.int64), [-3, 4], "float32", [-3, 4]),
        (Box(0, 1, (2,), bool), [True, False], "uint8", [1, 0]),
        (make_image_space(1, 2), [[0, 255]], "float32", [0, 1]),
        (Discrete(3, start=-1), 0, "uint8", [0, 1, 0]),
        (MultiDiscrete([[2], [3]], start=[[5], [-1]]), [[6], [-1]], "uint8", [0, 1, 1, 0, 0]),
        (MultiBinary([1, 2]), [[0, 1]], "uint8", [0, 1]),
        (Dict(a=Tuple([Discrete(2), Box(0, 9)])), {"a": (1, [7])}, "float32", [0, 1, 7]),
        (OneOf([Discrete(2), Box(0, 9)]), (1, [7]), "float32", [0, 0, 0, 1, 7]),
        (Text(3, charset="ba"), "ba", "uint8", [0, 1, 1, 0, 0, 0]),
        (Sequence(Discrete(2)), (1,), "uint8", [1, 0, 1, 0, 0, 0]),
        (Sequence(Dict(a=Box(0, 9)), stack=True), {"a": np.array([[0], [4]])}, "float32", [1, 0, 1, 4]),
        (
            spaces.Graph(Box(0, 9), Box(0, 9)),
            spaces.GraphInstance(np.array([[3], [4]]), np.array([[5]]), np.array([[0, 1]])),
            "float32",
            [1, 3, 1, 4, 0, 0, 1, 5, 0, 0, 0, 0],
        ),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.filterwarnings("ignore:observations are truncated")
def test_observation_converter_flattens_space(space, value, dtype, expected):
    out = convert_observation(space, value)
    assert (out.dtype, out.tolist()) == (dtype, expected)
    space.seed(0)
    for _ in range(20):
        assert np.isfinite(convert_observation(space, space.sample())).all()


def test_observation_converter_truncates_long_sequence_with_warning():
    with pytest.warns(UserWarning, match="env.max_items=2"):
        assert convert_observation(Sequence(Box(0, 9)), ([1], [2], [3])).tolist() == [1, 1, 1, 2]


def test_observation_converter_hashes_long_text_stably_with_word_order():
    first, second = (
        convert_observation(Text(200), text) for text in ("red key blue door", "blue key red door")
    )
    assert (first != second).any()
    assert np.flatnonzero(convert_observation(Text(200), "Key")).tolist() == [0x8A90ABA9 % 128]  # its CRC-32


@pytest.mark.parametrize(
    ("source_shape", "shape"),
    [
        ((210, 160, 3), (3, 84, 64)),
        ((3, 168, 168), (3, 84, 84)),
        ((12, 20, 30), (12, 20, 30)),
        ((20, 30), (1, 20, 30)),
        ((20, 30, 1), (1, 20, 30)),
        ((4, 20, 30, 3), (12, 20, 30)),
    ],
)
def test_observation_converter_outputs_channels_first_image(source_shape, shape):
    out = convert_observation(
        Dict(only=make_image_space(*source_shape)), {"only": np.full(source_shape, 200)}
    )
    assert (out.shape, out.dtype) == (shape, np.uint8)
    assert (out == 200).all()


def test_observation_converter_packs_images_and_vector():
    space = Dict(
        eyes=Tuple([make_image_space(9, 11, 3), make_image_space(8, 8)]), speed=Box(-9, 9), turn=Discrete(2)
    )
    value = space.sample()
    assert ObservationConverter(space, 84, 2).spec.images == ((3, 9, 11), (1, 8, 8))
    rgb_image, gray_image = value["eyes"]
    vector = np.float32([*value["speed"], *np.eye(2)[value["turn"]]])
    assert (
        convert_observation(space, value).tobytes()
        == rgb_image.transpose(2, 0, 1).tobytes() + gray_image.tobytes() + vector.tobytes()
    )


@pytest.mark.parametrize(
    ("space", "message"),
    [(Discrete(10**9), "must be <= 1048576"), (Dict(), "empty"), (spaces.Space(), "not a standard")],
)
def test_observation_converter_rejects_unsupported_space(space, message):
    with pytest.raises(InputError, match=message):
        ObservationConverter(space, 84, 2)


@pytest.mark.parametrize(
    ("space", "count"),
    [(Discrete(3, start=-1), 3), (MultiDiscrete([2, 3], start=[1, -1]), 6), (MultiBinary([2, 2]), 16)],
)
def test_action_converter_enumerates_from_zero(space, count):
    agent_space, convert_action = build_action_converter(space)
    actions = [convert_action(action) for action in np.arange(count)]
    assert agent_space == Discrete(count)
    assert all(action in space for action in actions)
    assert len(set(map(str, actions))) == count


@pytest.mark.parametrize("space", [MultiBinary(70), Dict(a=Discrete(2)), Text(3)])
def test_action_converter_rejects_unsupported_space(space):
    with pytest.raises(InputError, match="action_space must"):
        build_action_converter(space)
