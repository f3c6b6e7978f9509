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


def test_overwrite_replaces_only_our_own_outputs(tmp_path):
    check_output(tmp_path, False, "manifest.json")
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(EdgedetError, match="not an output of this command"):
        check_output(tmp_path, True, "manifest.json")
