"""Progress, where standard error is no terminal."""

from types import SimpleNamespace

import pytest

from edgedet.core import logging as progress
from edgedet.core.logging import log_to_stderr, track


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    return clock


def work_through(items, clock, seconds_each, total=None):
    done = []
    for item in track(items, "Scoring", total):
        clock.seconds += seconds_each
        done.append(item)
    return done


@pytest.mark.parametrize(
    ("container", "total", "lines"),
    [
        (list, None, ["Scoring: 3 of 7", "Scoring: 6 of 7"]),
        (lambda items: (item for item in items), 7, ["Scoring: 3 of 7", "Scoring: 6 of 7"]),
        (lambda items: (item for item in items), None, ["Scoring: 3", "Scoring: 6"]),
    ],
)
def test_a_long_step_says_how_far_it_is_every_half_minute(clock, capsys, container, total, lines):
    with log_to_stderr():
        done = work_through(container("abcdefg"), clock, seconds_each=11, total=total)
    output = capsys.readouterr()
    assert done == list("abcdefg")
    assert output.err.splitlines() == lines
    assert output.out == ""


def test_a_short_step_says_nothing(clock, capsys):
    with log_to_stderr():
        work_through(range(7), clock, seconds_each=4)
    assert capsys.readouterr().err == ""


def test_a_program_that_configured_no_logging_sees_nothing(clock, capsys):
    work_through(range(7), clock, seconds_each=60)
    assert capsys.readouterr().err == ""
