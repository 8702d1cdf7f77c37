import errno

import pytest

from rbnb.system.atomic_files import move_into_place, partial_path


def test_a_file_is_replaced_only_once_it_is_whole(tmp_path):
    (path := tmp_path / "data.csv").write_text("old")
    with partial_path(tmp_path, path) as partial:
        partial.write_text("new")
        assert path.read_text() == "old"
        move_into_place(partial, path)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"data.csv": "new"}


def test_a_failed_write_leaves_the_old_file_alone_and_is_reported_by_its_name(tmp_path):
    (path := tmp_path / "data.csv").write_text("old")
    with pytest.raises(OSError, match="No space") as error, partial_path(tmp_path, path) as partial:
        partial.write_text("ne")
        raise OSError(errno.ENOSPC, "No space", str(partial))
    assert error.value.filename == str(path)
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"data.csv": "old"}
