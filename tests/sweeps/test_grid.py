import pytest

from memrl.sweeps.grid import parse_values


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("a, b,", ["a", "b"]),
        ("0..2,7", [0, 1, 2, "7"]),
        ("3-5", [3, 4, 5]),
        ("-1..1", [-1, 0, 1]),
        ("range(3)", [0, 1, 2]),
        ("range(0, 5, 2),9", [0, 2, 4, "9"]),
        ("1e-3,-2,0.5", ["1e-3", "-2", "0.5"]),
        ("[64,64],(32, 8)", ["[64,64]", "(32, 8)"]),
        ("{a: 1, b: [2, ']']},{}", ["{a: 1, b: [2, ']']}", "{}"]),
        ("'a,b',\"0..2\"", ["a,b", "0..2"]),
        ("bob's.py:A,../al's.py:B", ["bob's.py:A", "../al's.py:B"]),
        ("", [""]),
        ([[64, 64], "a,b"], [[64, 64], "a,b"]),
        (range(2), [0, 1]),
        ({"a": 1}, [{"a": 1}]),
    ],
)
def test_parse_values(spec, expected):
    assert parse_values("key", spec) == expected
