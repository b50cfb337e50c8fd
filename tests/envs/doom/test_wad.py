import zipfile
from pathlib import Path

import pytest
import vizdoom
from memrl.envs.doom.wad import list_map_names

from memrl.errors import InputError

BUNDLED_DIRECTORY = Path(vizdoom.scenarios_path)


def test_list_map_names_reads_pk3(tmp_path):
    with zipfile.ZipFile(tmp_path / "mod.pk3", "w") as archive:
        archive.write(BUNDLED_DIRECTORY / "basic.wad", "maps/arena.wad")
    assert list_map_names(tmp_path / "mod.pk3") == ["ARENA"]


def test_list_map_names_rejects_truncated_wad(tmp_path):
    (tmp_path / "truncated.wad").write_bytes((BUNDLED_DIRECTORY / "basic.wad").read_bytes()[:100])
    with pytest.raises(InputError, match=r"is truncated$"):
        list_map_names(tmp_path / "truncated.wad")
