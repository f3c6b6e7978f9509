"""Tracking and rules, on hand-made detections in a 1000×500 frame."""

from itertools import chain

import numpy as np
import pytest
import traffic
from hypothesis import given, settings
from hypothesis import strategies as st

CLASSES = ("head", "helmet", "person")
HEAD, HELMET, PERSON = range(3)
ZONES = {"pump": [(0.4, 0.2), (0.8, 0.2), (0.8, 0.8), (0.6, 0.8), (0.6, 0.5), (0.4, 0.5)]}  # an L
LINES = {"gate": [(0.2, 0.5), (0.8, 0.5)]}
INSIDE, NOTCH, OUTSIDE = (500, 150), (500, 350), (100, 150)
RATES = st.sampled_from([2, 5, 10, 25, 60])


def rule(**changes):
    """ "A head in the pump's zone for 2 s", with these keys changed. None takes one out."""
    keys = {"name": "bare", "classes": ["head"], "zone": "pump", "seconds": 2} | changes
    return {key: value for key, value in keys.items() if value is not None}


def camera(*rules, **config):
    return traffic.Camera(CLASSES, shape=(500, 1000), **{"zones": ZONES, "lines": LINES, "rules": rules} | config)


def show(watching, seconds, objects, **options):
    """Each object is a centre, a class and, unless it is 40×40, a size."""
    halves = [np.array(size[0] if size else (40, 40)) / 2 for _, _, *size in objects]
    xyxy = [[*(centre - half), *(centre + half)] for (centre, *_), half in zip(objects, halves, strict=True)]
    return watching.show(seconds, xyxy, [class_id for _, class_id, *_ in objects], **options)


def events(frames, fps=10, times=None, config=None, **changes):
    watching = camera(rule(**changes), **config or {})
    times = times or [index / fps for index in range(len(frames))]
    results = [show(watching, *pair, is_last=pair[0] == times[-1]) for pair in zip(times, frames, strict=True)]
    return [event for result in results for event in result.events]


def firings(*arguments, **changes):
    """The time and track of each event."""
    return [(event["seconds"], event["track"]) for event in events(*arguments, **changes)]


def walk(*places, fps=10, speed=100, class_id=HEAD):
    lengths = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(places, axis=0).T))])
    steps = np.arange(0, lengths[-1], speed / fps)
    xs, ys = (np.interp(steps, lengths, axis) for axis in zip(*places, strict=True))
    return [[((x, y), class_id)] for x, y in zip(xs, ys, strict=True)]


def together(*scripts):
    return [[*chain(*objects)] for objects in zip(*scripts, strict=False)]


@settings(max_examples=10)
@given(st.sampled_from([1, 2, 5, 25, 60]), st.integers(0, 3))
def test_it_fires_once_and_on_time_at_any_frame_rate(fps, seconds):
    assert firings([[(INSIDE, HEAD)]] * (4 * fps), fps, seconds=seconds) == [(seconds, 1)]


@pytest.mark.parametrize("objects", [[(OUTSIDE, HEAD)], [(NOTCH, HEAD)], [(INSIDE, HELMET)], []])
def test_it_needs_the_class_and_the_zone(objects):
    assert firings([objects] * 30) == []


def test_the_anchor_and_the_score_count():
    above = [[((500, 90), HEAD)]] * 30
    assert (firings(above), firings(above, anchor="bottom")) == ([], [(2, 1)])
    assert firings(above, anchor="bottom", score=0.9) == []


def test_the_time_starts_on_entering_and_again_after_leaving():
    path = [390] * 10 + [410] * 15 + [390] * 10 + [410] * 30 + [390] * 10 + [410] * 30
    assert firings([[((x, 150), HEAD)] for x in path]) == [(5.5, 1)]


def test_flicker_neither_resets_the_time_nor_fires():
    head, helmet = [(INSIDE, HEAD)], [(INSIDE, HELMET)]
    assert firings([head, head, head, [], helmet] * 12) == [(2, 1)]
    assert firings([head, helmet, helmet, helmet] * 15) == firings([head, [], [], []] * 15) == []


@pytest.mark.parametrize("outage", [1.2, 20])
def test_time_with_no_frames_is_not_staying(outage):
    times = [step / 10 + outage * (step >= 10) for step in range(30)]
    assert firings([[(INSIDE, HEAD)]] * 30, times=times) == [(2 + outage, 1)]


def test_each_object_fires_for_itself():
    frames = [[(INSIDE, HEAD)]] * 10 + [[((700, 300), HEAD), (INSIDE, HEAD)]] * 30
    assert firings(frames) == [(2, 1), (3, 2)]


def test_two_classes_on_one_object_fire_once_and_neither_hides_the_other():
    frames = [[(INSIDE, HELMET), (INSIDE, HEAD)]] * 30
    assert firings(frames, classes=["head", "helmet"]) == firings(frames) == [(2, 1)]


def test_an_object_that_joins_another_or_leaves_it_does_not_fire_again():
    standing = [[(INSIDE, PERSON)]] * 60
    joining = walk((300, 150), INSIDE)[:20] + [[(INSIDE, HEAD)]] * 40
    leaving = [[(INSIDE, HEAD)]] * 20 + walk(INSIDE, (900, 150))
    assert [len(events(together(standing, head), zone=None, seconds=0)) for head in (joining, leaving)] == [1, 1]


@pytest.mark.parametrize(("stood", "hidden", "tracks"), [(0.3, 1.5, [1]), (0.3, 3, [1, 2]), (1, 3, [1]), (10, 50, [1])])
def test_the_longer_an_object_has_stood_the_longer_it_is_remembered(stood, hidden, tracks):
    visit = [[(INSIDE, HEAD)]] * round(5 * stood)
    assert [track for _, track in firings(visit + [[]] * round(5 * hidden) + visit, fps=5, seconds=0)] == tracks


def test_another_car_in_the_same_bay_fires():
    visit = walk((900, 150), INSIDE, speed=200) + [[(INSIDE, HEAD)]] * 50 + walk(INSIDE, (20, 150), speed=200)
    assert [track for _, track in firings(visit + [[]] * 10 + visit)] == [1, 2]


def test_a_newcomer_keeps_its_track_where_another_vanished():
    jitter = np.random.default_rng(0).normal(0, 2, (60, 2))
    arriving = [[(np.array([min(500, 200 + 15 * step), 150]) + jitter[step], HEAD)] for step in range(60)]
    fired = firings([[(INSIDE, HEAD)]] * 10 + [[]] * 15 + arriving, fps=5, zone=None, seconds=0)
    assert [track for _, track in fired] == [1, 2]


@pytest.mark.parametrize(("fps", "size", "speed"), [(10, (6, 6), 200), (2, (140, 100), 335), (2, (8, 8), 150)])
def test_an_object_that_clears_its_own_length_between_frames_keeps_its_track(fps, size, speed):
    frames = [[(*objects[0], size)] for objects in walk((80, 100), (920, 300), fps=fps, speed=speed)]
    assert firings(frames, fps, zone=None, seconds=1) == [(1, 1)]


def test_a_track_outlives_a_change_of_resolution_but_not_a_long_outage():
    watching = camera(track=True)
    assert show(watching, 0, [(INSIDE, HEAD)]).tracks == [1]
    watching.shape = (250, 500)
    assert [show(watching, seconds, [((250, 75), HEAD, (20, 20))]).tracks for seconds in (4, 600)] == [[1], [2]]


@pytest.mark.parametrize("fps", [2, 10])
@pytest.mark.parametrize("scene", traffic.SCENES)
def test_generated_traffic_fires_once_for_each_object(scene, fps):
    tally = traffic.score(scene, fps, seed=0)
    assert tally["crossed", "missed"] == tally["crossed", "repeated"] == 0
    assert tally["stayed", "missed"] + tally["stayed", "repeated"] <= 1


def crossings(frames, fps=10, **changes):
    return events(frames, fps, **{"zone": None, "seconds": None, "line": "gate"} | changes)


@settings(max_examples=5)
@given(RATES)
def test_each_crossing_fires_with_its_direction_and_the_totals(fps):
    frames = walk((500, 150), (500, 350), (600, 150), (600, 350), fps=fps)
    assert [(event["direction"], event["totals"]) for event in crossings(frames, fps)] == [
        ("in", {"in": 1, "out": 0}),
        ("out", {"in": 1, "out": 1}),
        ("in", {"in": 2, "out": 1}),
    ]


def test_a_rule_may_take_one_direction():
    (event,) = crossings(walk((500, 150), (500, 350), (600, 150)), direction="out")
    assert (event["type"], event["line"], event["totals"]) == ("crossing", "gate", {"in": 1, "out": 1})


def test_standing_on_a_line_or_going_round_its_end_is_no_crossing():
    swaying = [[((500, 250 + offset), HEAD)] for offset in np.random.default_rng(0).uniform(-4, 4, 40)]
    assert not crossings(walk((500, 150), (500, 250)) + swaying + walk((500, 250), (500, 150)))
    assert not crossings(walk((700, 150), (900, 150), (900, 350), (700, 350)))


def test_a_least_count_fires_once_for_each_gathering():
    two = [((450, 150), HEAD), ((550, 150), HEAD)]
    three, other_three = [*two, ((650, 150), HEAD)], [*two, ((750, 350), HEAD)]
    frames = [two] * 10 + [three, three, three, two] * 8 + [two] * 20 + [three] * 25 + [two] * 20 + [other_three] * 25
    fired = events(frames, count=3)
    assert [(event["seconds"], event["tracks"]) for event in fired] == [(3, [1, 2, 3]), (12.7, [1, 2, 4])]


def test_without_finds_the_one_who_wears_no_helmet():
    people = [((500, 200), PERSON, (80, 200)), ((530, 205), PERSON, (80, 200))]  # the helmet lies within both
    helmet = [((503, 112), HELMET, (26, 26))]
    frames = [people, people + helmet, people + helmet, people] * 10  # and is missed half of the time
    (event,) = events(frames, classes="person", without="helmet", seconds=None)
    assert (event["seconds"], event["xyxy"]) == (0.5, [490, 105, 570, 305])


def test_a_cooldown_passes_over_what_comes_too_soon():
    arrivals = {0: (450, 150), 10: (550, 150), 40: (650, 150)}
    frames = [[(place, HEAD) for start, place in arrivals.items() if index >= start] for index in range(60)]
    assert firings(frames, seconds=0, cooldown=3) == [(0, 1), (4, 3)]


@pytest.mark.parametrize(
    ("after", "reason", "stayed"),
    [(walk((790, 150), (990, 150)), "left", 4.1), ([[]] * 30, "lost", 3.9), ([], "stopped", 3.8)],
)
def test_an_end_is_reported_with_the_time_stayed(after, reason, stayed):
    start, end = events(walk((305, 150), (790, 150)) + after, report_end=True)
    assert (start["type"], end["type"], end["start"], end["reason"]) == ("start", "end", start["id"], reason)
    assert end["stayed"] == stayed and end["track"] == start["track"]


def test_masks_scores_classes_and_sizes_filter_what_is_reported():
    own = {"source": "clip.mp4", "score": {"helmet": 0.3}, "masks": [[(0, 0), (0.2, 0), (0.2, 1), (0, 1)]]}
    watching = camera(
        cameras=[own], score={"default": 0.5}, classes=["head", "Helmet"], min_size=10, max_size={"helmet": 50}
    )
    objects = {
        ((300, 100), HEAD): (0.6, True),
        ((400, 100), HEAD): (0.4, False),
        ((500, 100), HELMET): (0.4, True),
        ((600, 100), PERSON): (0.9, False),
        ((100, 100), HEAD): (0.9, False),
        ((300, 300), HEAD, (8, 8)): (0.9, False),
        ((400, 300), HEAD, (8, 60)): (0.9, True),
        ((500, 300), HELMET, (8, 60)): (0.9, False),
    }
    found = show(watching, 0, list(objects), scores=[score for score, _ in objects.values()]).detections
    assert found.xyxy.reshape(-1, 2, 2).mean(axis=1).tolist() == [[*o[0]] for o, (_, kept) in objects.items() if kept]


def test_counts_are_by_zone_and_class_and_do_not_flicker():
    watching, both = camera(rule()), [(INSIDE, HEAD), (INSIDE, HELMET), (OUTSIDE, PERSON)]
    counts = [show(watching, step / 10, objects).counts for step, objects in enumerate([both, [], both] + [[]] * 11)]
    assert counts[:3] == [{None: {"head": 1, "person": 1}, "pump": {"head": 1}}] * 3
    assert counts[-1] == {None: {}, "pump": {}}


def test_a_box_in_one_frame_alone_is_not_counted_for_long():
    watching, head = camera(rule()), (INSIDE, HEAD)
    frames = [[head], [head, (OUTSIDE, PERSON)]] + [[]] * 4
    counts = [show(watching, step / 10, objects).counts[None] for step, objects in enumerate(frames)]
    assert counts[1] == {"head": 1, "person": 1}
    assert counts[3:] == [{"head": 1}] * 3


def test_new_settings_and_another_order_of_classes_repeat_no_alarm():
    watching = camera(rule(seconds=0))
    assert len(show(watching, 0, [(INSIDE, HEAD)]).events) == 1
    watching.class_names = CLASSES[::-1]
    watching.analyzer.configure(
        *watching.scene(rules=[rule(seconds=0, zone=None), rule(name="new", seconds=0, zone=None)])
    )
    assert [(event["rule"], event["track"]) for event in show(watching, 0.1, [(INSIDE, 2)]).events] == [("new", 1)]
