"""Threads, closing, forks, Ctrl-C and the cache, through `Detector`."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edgedet import Detector, EdgedetError
from edgedet.runtime.backends import cache
from edgedet.runtime.backends.compiled import backend, jit


def rows(found):
    return np.column_stack([found.xyxy, found.scores, found.class_ids]).tolist()


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("edgedet-compiled")]


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    """More threads than cores are descheduled at every kind of moment."""
    monkeypatch.setattr(backend, "usable_cores", lambda: 8)


@pytest.fixture(scope="module")
def expected(real_bundle, street):
    with Detector(real_bundle, threads=1) as detector:
        found = detector(street)
    assert "car" in found.names
    return rows(found)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_results_do_not_depend_on_the_threads(threads, real_bundle, street, expected):
    with Detector(real_bundle, threads=threads) as detector:
        for _ in range(20):
            assert rows(detector(street)) == expected
            detector(street[::-1, :100])


def test_a_caller_with_a_small_stack_is_served(real_bundle, street, expected):
    with Detector(real_bundle, threads=1) as detector, ThreadPoolExecutor(1) as pool:
        usual_size = threading.stack_size(128 << 10)
        found = pool.submit(detector, street)
        threading.stack_size(usual_size)
        assert rows(found.result()) == expected


def test_detectors_run_side_by_side_and_may_be_shared(real_bundle, street, expected):
    with Detector(real_bundle, threads=2) as first, first.clone() as second, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda detector: rows(detector(street)), [first, second] * 20)
        assert all(result == expected for result in results)


def test_closing_or_dropping_a_detector_ends_its_threads(real_bundle):
    gc.collect()
    before = len(workers())
    closed, dropped = Detector(real_bundle, threads=3), Detector(real_bundle, threads=4)
    session = closed._pipeline.session
    assert len(workers()) == before + 5
    closed.close()
    del dropped
    gc.collect()
    assert len(workers()) == before
    with pytest.raises(EdgedetError, match="closed"):
        session.run()


def test_an_idle_detectors_threads_fall_asleep(real_bundle, street):
    gc.collect()
    with Detector(real_bundle, threads=3) as detector:
        detector(street)
        states = [Path(f"/proc/self/task/{thread.native_id}/stat") for thread in workers()]
        for _ in range(1000):
            if all(state.read_text().rpartition(") ")[2].startswith("S") for state in states):
                return
            time.sleep(0.01)
    pytest.fail("a thread is still running")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_go_on(real_bundle, street, expected):
    def child():
        assert rows(detector(street)) == expected
        detector.close()

    with Detector(real_bundle, threads=2) as detector:
        detector(street)
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(60)
        assert process.exitcode == 0 and rows(detector(street)) == expected


def test_ctrl_c_stops_a_loop_and_the_runner_loads_no_other_runtime(real_bundle, expected):
    script = """
import sys, numpy, edgedet
detector, frame = edgedet.Detector(sys.argv[1], threads=2), numpy.zeros((720, 1280, 3), "u1")
try:
    print(sorted({"onnxruntime", "openvino", "onnx", "torch"} & set(sys.modules)), flush=True)
    for _ in range(100_000):
        detector(frame)
except KeyboardInterrupt:
    print(len(detector(frame)))
"""
    with subprocess.Popen([sys.executable, "-c", script, real_bundle], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "[]\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30) == ("0\n", None) and process.returncode == 0
        finally:
            process.kill()


def test_a_program_exits_while_its_daemon_threads_are_detecting(real_bundle, expected):
    script = """
import sys, threading, numpy, edgedet
frame, started = numpy.zeros((96, 192, 3), "u1"), threading.Semaphore(0)
def detect_for_ever(detector):
    detector(frame)
    started.release()
    while True:
        detector(frame)
first = edgedet.Detector(sys.argv[1], threads=2)
for detector in [first, *(first.clone() for _ in range(7))]:  # each is a chance to be caught within a step
    threading.Thread(target=detect_for_ever, args=[detector], daemon=True).start()
    started.acquire()
"""
    ended = subprocess.run([sys.executable, "-c", script, real_bundle], capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.fixture
def compilations(monkeypatch, tmp_path, expected):
    """Counts them, starting from an empty cache."""
    monkeypatch.setenv("EDGEDET_CACHE", str(tmp_path / "cache"))
    calls, compile_kernels = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda *arguments: calls.append(1) or compile_kernels(*arguments))
    return calls


def test_code_is_compiled_once_with_a_line_that_says_so(real_bundle, compilations, caplog):
    for _ in range(2):
        Detector(real_bundle).close()
    assert len(compilations) == caplog.text.count("Compiling the model for this processor") == 1


def test_a_model_that_is_only_timed_is_compiled_without_that_line(real_bundle, compilations, caplog):
    with cache.scratch():
        Detector(real_bundle).close()
    assert len(compilations) == 1 and "Compiling" not in caplog.text


@pytest.mark.parametrize("fault", ["damaged", "foreign"])
def test_a_bad_cache_entry_is_compiled_again(fault, real_bundle, street, expected, compilations):
    Detector(real_bundle).close()
    (entry,) = (cache.root() / "compiled").glob("edgedet-*")
    content = entry.read_bytes()
    if fault == "damaged":
        entry.write_bytes(content[:5000] + bytes(100) + content[5100:])
    else:
        cache.put("compiled", entry.name.rpartition("-")[2], b"0" * 64 + content[64:])
    for _ in range(2):
        with Detector(real_bundle) as detector:
            assert rows(detector(street)) == expected
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(real_bundle, street, expected, compilations):
    Path(os.environ["EDGEDET_CACHE"]).touch()  # a file in the folder's place stops root too
    with Detector(real_bundle) as detector:
        assert rows(detector(street)) == expected and len(compilations) == 1


def test_another_instruction_set_has_its_own_code_and_the_same_results(real_bundle, street, expected, monkeypatch):
    monkeypatch.setenv(backend.ISA_VARIABLE, backend.supported_instruction_sets()[-1])
    with Detector(real_bundle) as detector:
        assert rows(detector(street)) == expected


def test_on_an_older_processor_it_says_why_and_another_variant_runs(bundle, monkeypatch):
    monkeypatch.setattr(backend, "supported_instruction_sets", list)
    with pytest.raises(EdgedetError, match="needs Linux on x86-64 with AVX2"):
        Detector(bundle, backend="compiled")
    with Detector(bundle) as detector:
        assert detector.backend != "compiled"
