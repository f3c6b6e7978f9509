import shutil
import subprocess
import sys
from pathlib import Path

TESTS = """
import pytest

def test_missing_program():
    pytest.skip("needs a program")

@pytest.mark.skipif(True, reason="needs data")
def test_missing_data():
    pass

@pytest.mark.gpu
def test_missing_gpu():
    pytest.skip("needs a GPU")
"""


def test_in_ci_only_a_test_for_hardware_may_skip(tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_wheel.py").write_text("import pytest; pytest.importorskip('a_missing_wheel')")
    command = [sys.executable, "-m", "pytest", "-q", "--no-skips", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 1 skipped" in done.stdout and "2 errors" in done.stdout, done.stdout
    assert all(reason in done.stdout for reason in ("needs a program", "needs data", "a_missing_wheel"))
