"""Blurring and `pictures: false`, judged by the pixels of all that is stored, sent and shown."""

import json
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np
import pytest
import rig
import traffic
from rig import read_lines, until

from edgedet import EdgedetError, Watcher
from edgedet.camera.sinks.base import DiskSink
from edgedet.core.media.video import VideoFile

CONFIG, EVENTS = Path("watch.yaml"), Path("state/events.jsonl")
BLUR = {"classes": "disc", "areas": [[[0.75, 0.75], [1, 0.75], [1, 1], [0.75, 1]]]}
ELSEWHERE = {"areas": [[[0, 0], [0.1, 0], [0.1, 0.1]]]}
EVERY_OUTPUT = {"clips": True, "video": True, "collect": {"scores": [0.1, 1], "every": 0}, "score": 0.15}


def striped_picture():
    """A disc, and a patch in a corner. Both have stripes, which blurring must leave nowhere."""
    image = np.full((128, 192, 3), 90, np.uint8)
    cv2.circle(image, (48, 64), 19, (30, 30, 230), -1)
    image[58:70, 42:54:4] = image[100:, 150::4] = 255
    return image


def is_blurred(picture):
    steps = np.abs(np.diff(picture[..., 1].astype(int), axis=1))
    return max(steps[60:68, 43:52].max(), steps[110:120, 160:180].max()) < 30


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def picture_files():
    return {file for suffix in ("jpg", "mp4") for file in Path("state").rglob(f"*.{suffix}")}


def pictures_in(files):
    return [picture for file in files for picture in (VideoFile(file) if file.suffix == ".mp4" else [cv2.imread(file)])]


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.read() if response.status == 200 else None


def snapshots_sent(subscriber):
    subscriber.flush()
    return [payload for topic, payload in subscriber.messages if topic.endswith("/snapshot")]


@pytest.fixture(scope="module")
def striped(tmp_path_factory):
    assert not is_blurred(striped_picture())
    return rig.encode([striped_picture()] * 30, tmp_path_factory.mktemp("striped") / "striped.mp4", 10, "-crf", 5)


@pytest.fixture
def playing(bundle, striped, stack):
    """Starts a watcher whose frames are taken one by one. Gives its results, and a function that reloads it."""

    def start(settings):
        CONFIG.write_text(json.dumps(settings))
        watcher = stack.enter_context(Watcher(bundle, striped, CONFIG, workers=1))
        results = iter(watcher)

        def reload(settings):
            CONFIG.write_text(json.dumps(settings))
            watcher.reload()
            while not watcher.status()["reloads"]:
                next(results)
                until(lambda: not watcher._reloading or watcher._reloading.done())

        return results, reload

    return start


def test_blurring_reaches_all_that_is_stored_sent_and_shown(playing, alarm, broker, subscriber):
    port = rig.free_port()
    results, _ = playing(alarm | EVERY_OUTPUT | {"blur": BLUR, "http": port, "mqtt": broker.settings(snapshots=True)})
    snapshot = next(results).events[0]["snapshot"]
    shown = [get(port, "/cameras/0.jpg"), until(lambda: get(port, f"/{snapshot}"))]
    list(results)
    pictures = pictures_in(picture_files()) + [decoded(jpeg) for jpeg in shown + snapshots_sent(subscriber)]
    assert len(pictures) == 30 + 30 + 5 and all(map(is_blurred, pictures))


@pytest.mark.parametrize("before", [{}, ELSEWHERE], ids=["remuxed", "encoded"])
def test_a_reload_that_adds_blurring_hands_out_no_earlier_picture(playing, alarm, broker, subscriber, before):
    port = rig.free_port()
    settings = alarm | EVERY_OUTPUT | {"http": port, "mqtt": broker.settings(snapshots=True)}
    results, reload = playing(settings | {"blur": before})
    (first,) = next(results).events
    until(lambda: snapshots_sent(subscriber) and get(port, f"/{first['snapshot']}") and len(picture_files()) == 4)
    earlier_files = picture_files()

    reload(settings | {"blur": BLUR, "rules": [{"name": "later", "classes": "disc", "seconds": 0.5}]})
    assert is_blurred(decoded(get(port, "/cameras/0.jpg")))
    assert get(port, f"/{first['snapshot']}") is get(port, f"/{first['clip']}") is None
    assert json.loads(get(port, "/status"))["recent"][-1]["snapshot"] is None
    list(results)
    _, later = read_lines(EVENTS)
    new_files = picture_files() - earlier_files
    assert {Path("state", later[key]) for key in ("snapshot", "clip")} < new_files
    assert all(map(is_blurred, pictures_in(new_files))) and earlier_files < picture_files()
    _, cleared, blurred = snapshots_sent(subscriber)
    assert cleared == b"" and is_blurred(decoded(blurred))


@pytest.mark.parametrize("stricter", [EVERY_OUTPUT | {"blur": BLUR}, {"pictures": False}], ids=["blur", "no pictures"])
def test_frames_that_wait_for_a_slow_disk_are_not_written_after_a_stricter_reload(
    playing, alarm, stricter, monkeypatch
):
    disk_is_ready, run = threading.Event(), DiskSink._run
    monkeypatch.setattr(DiskSink, "_run", lambda sink: disk_is_ready.wait(30) and run(sink))
    results, reload = playing(alarm | EVERY_OUTPUT)
    next(results)
    reload(alarm | stricter)
    disk_is_ready.set()
    list(results)
    pictures = pictures_in(picture_files())
    assert all(map(is_blurred, pictures)) and bool(pictures) == ("blur" in stricter)


@pytest.mark.parametrize(("blur", "expected"), [({}, [False, False]), (BLUR, [True])])
def test_a_queued_event_goes_without_its_picture_once_blurring_is_added(bundle, striped, alarm, broker, blur, expected):
    settings = alarm | {"score": 0.15, "mqtt": broker.settings(snapshots=True)}
    broker.kill()
    Watcher(bundle, striped, settings).run()
    with closing(rig.Subscriber(broker.start())) as subscriber:
        Watcher(bundle, striped, settings, blur=blur).run()
        assert [is_blurred(decoded(jpeg)) for jpeg in snapshots_sent(subscriber) if jpeg] == expected
        assert len(subscriber.ids) == 2


def test_what_is_blurred_stays_so_while_the_model_misses_it_and_whatever_the_filters_say():
    camera = traffic.Camera(("face", "car"), blur={"classes": "face"}, classes="car")
    results = [camera.show(0, [[128, 72, 256, 144]], [0], [0.12])] + [camera.show(s, [], []) for s in (1, 1.9, 2.2)]
    assert [result.private_boxes.round(3).tolist() for result in results] == [[[0.1, 0.1, 0.2, 0.2]]] * 3 + [[]]


def test_with_no_pictures_none_is_stored(bundle, blinking, alarm):
    Watcher(bundle, blinking, alarm, pictures=False).run()
    assert [event["snapshot"] for event in read_lines(EVENTS)] == [None] * 5 and not [*Path().rglob("*.jpg")]


def test_a_source_given_apart_keeps_its_cameras_blurring_or_is_refused(bundle, still, blinking):
    config = {"cameras": [{"name": "gate", "source": still, "blur": BLUR}, {"source": "absent.mp4"}]}
    with Watcher(bundle, still, config) as watcher:
        result = next(iter(watcher))
    assert result.source == "gate"
    assert not np.array_equal(result.blurred(), result.image)
    with pytest.raises(EdgedetError, match="its own `blur`"):
        Watcher(bundle, blinking, config)
