import pytest

from edgedet import EdgedetError
from edgedet.core.files import check_output, staged_folder


def test_a_failed_write_keeps_the_old_output_and_leaves_nothing(tmp_path):
    with staged_folder(tmp_path / "out") as folder:
        (folder / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), staged_folder(tmp_path / "out") as folder:
        (folder / "a").write_text("new")
        raise KeyboardInterrupt
    assert (tmp_path / "out/a").read_text() == "old"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_overwrite_deletes_only_what_edgedet_wrote(tmp_path):
    with staged_folder(tmp_path / "out") as folder:
        (folder / "manifest.json").touch()
    check_output(tmp_path / "out", True, "manifest.json")
    (tmp_path / "out/thesis.txt").touch()
    with pytest.raises(EdgedetError, match=r"also holds thesis\.txt"):
        check_output(tmp_path / "out", True, "manifest.json")
    (tmp_path / "manifest.json").touch()
    with pytest.raises(EdgedetError, match="not an output of this command"):
        check_output(tmp_path, True, "manifest.json")


def test_an_existing_empty_folder_is_filled_not_replaced(tmp_path):
    inode = tmp_path.stat().st_ino
    with staged_folder(tmp_path) as folder:
        (folder / "a").write_text("new")
    assert (tmp_path.stat().st_ino, (tmp_path / "a").read_text()) == (inode, "new")
