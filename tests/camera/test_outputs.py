"""Events on their way to disk, a broker and a webhook."""

import base64
import errno
import json
import os
import shutil
import socket
import socketserver
import sys
import threading
from pathlib import Path

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import PASSWORD, read_lines, until

from edgedet import EdgedetError, Watcher
from edgedet.camera.sinks.line_log import LineLog
from edgedet.camera.sinks.outbox import Outbox
from edgedet.camera.sinks.storage import CappedFolder
from edgedet.core.media.video import VideoFile

EVENTS = Path("state/events.jsonl")


def logged():
    return [event["id"] for event in read_lines(EVENTS)]


def queued(kind):
    return [json.loads(file.read_text())["id"] for file in sorted(Path("state/queue", kind).iterdir())]


def size(files):
    return sum(file.stat().st_size for file in files)


def output(watcher, name):
    return next(output for output in watcher.status()["outputs"] if output["name"] == name)


def test_a_stay_in_a_zone_gives_one_event_and_a_snapshot(bundle, film, alarm):
    clip = film([(min(0.2 + 0.02 * step, 0.75), 0.5) for step in range(50)])
    zones = {"pump": [[0.53, 0.1], [0.95, 0.1], [0.95, 0.9], [0.53, 0.9]]}
    alarm["rules"][0] |= {"zone": "pump", "seconds": 2}
    Watcher(bundle, [{"name": "east", "source": clip, "zones": zones}, clip], alarm, jsonl="out.jsonl").run()
    (event,) = read_lines(EVENTS)
    assert [event[key] for key in ("source", "rule", "zone", "class", "track")] == ["east", "seen", "pump", "disc", 1]
    assert event["seconds"] == pytest.approx(3.7, abs=0.11)
    assert [found for record in read_lines(Path("out.jsonl")) for found in record.get("events", [])] == [event]
    snapshot = cv2.imread(f"state/{event['snapshot']}").astype(int)
    assert snapshot[64, 144, 2] > 200 and snapshot[64, 181, 1] > 140  # the disc, and the zone's edge


def test_events_reach_a_broker_over_tls_and_a_webhook(bundle, blinking, alarm, broker, subscriber, receiver):
    hook = {"url": receiver.url.replace("//", "//me:p#w@") + "?site=1", "headers": {"X-Key": "k"}}
    Watcher(bundle, blinking, alarm, mqtt=broker.settings(), webhook=hook).run()
    until(lambda: subscriber.on("status") == ["online", "offline"])
    assert len(logged()) == 5 and receiver.events == list(map(json.loads, subscriber.on("events"))) == read_lines(
        EVENTS
    )
    path, headers = receiver.requests[0]
    assert (path, headers["X-Key"], base64.b64decode(headers["Authorization"][6:])) == ("/hook?site=1", "k", b"me:p#w")
    assert not list(Path("state/queue").rglob("*.json"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"password": "wrong"}, "(Not authorized): check `username` and `password`"),
        ({"ca": None, "tls": True}, "with TLS ([SSL: CERTIFICATE"),
    ],
)
def test_events_wait_for_a_run_that_the_broker_accepts(
    bundle, blinking, film, alarm, broker, subscriber, changes, cause
):
    status = Watcher(bundle, blinking, alarm, mqtt=broker.settings(**changes)).run()["outputs"][-1]
    assert cause in status["problem"] and status["waiting"] == 5 and not subscriber.messages
    Watcher(bundle, film([None]), alarm, mqtt=broker.settings()).run()
    until(lambda: subscriber.ids == logged())


def test_no_event_is_lost_to_a_killed_or_frozen_broker(watching, rtsp, blinking, alarm, broker, subscriber, stack):
    stack.enter_context(rtsp.camera("a", blinking)).start()
    watcher = watching([{"name": "a", "source": rtsp.url("a")}], mqtt=broker.settings(), **alarm)
    until(lambda: subscriber.ids and '{"a": "online"}' in subscriber.on("cameras"))
    for fail, mend in ((broker.kill, broker.start), (broker.freeze, broker.thaw)):
        fail()
        until(lambda: output(watcher, "mqtt")["waiting"] >= 2 and output(watcher, "mqtt")["problem"])
        mend()
        until(lambda: output(watcher, "mqtt")["waiting"] == 0)
    watcher.end()
    until(lambda: subscriber.ids == logged())
    assert logged() == [event["id"] for result in watcher.seen() for event in result.events]
    assert PASSWORD not in json.dumps(watcher.status())


def test_dead_outputs_do_not_hold_up_a_camera(watching, rtsp, blinking, alarm, receiver, stack, monkeypatch):
    monkeypatch.setattr("edgedet.camera.sinks.records.MOST_WAITING_LINES", 5)
    stack.enter_context(rtsp.camera("a", blinking)).start()
    receiver.awake.clear()
    os.mkfifo("unread")
    watcher = watching([rtsp.url("a")], webhook=receiver.url, jsonl="unread", **alarm)
    until(lambda: output(watcher, "webhook")["waiting"] >= 3)
    assert output(watcher, "jsonl")["waiting"] == 5 and output(watcher, "jsonl")["dropped"] > 0
    receiver.awake.set()
    with Path("unread").open():
        watcher.end()
    assert receiver.ids == logged()


@pytest.mark.parametrize(("status", "waiting", "dropped"), [(503, 3, 2), (302, 3, 2), (400, 3, 2)])
def test_a_refusing_webhook_keeps_the_newest_events(bundle, blinking, alarm, receiver, status, waiting, dropped):
    receiver.status, alarm["storage"] = status, {"folder": "state", "queued_events": 3}
    hook = Watcher(bundle, blinking, alarm, webhook=receiver.url).run()["outputs"][-1]
    assert str(status) in hook["problem"] and hook["waiting"] == waiting and hook["dropped"] >= dropped
    assert queued("webhook") == logged()[5 - waiting :]


def test_events_are_delivered_from_a_full_disk(bundle, blinking, alarm, receiver, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for module in ("storage", "outbox"):
        monkeypatch.setattr(f"edgedet.camera.sinks.{module}.write_whole", full)
    with pytest.raises(EdgedetError, match="No space left"):
        Watcher(bundle, blinking, alarm, webhook=receiver.url).run()
    assert [event["snapshot"] for event in receiver.events] == [None] * 5


def test_the_caps_hold_across_runs_and_spare_other_files(bundle, blinking, alarm):
    alarm["storage"] = {"folder": "state", "snapshots_mb": 0.015, "logs_mb": 0.002, "video_mb": 0.03}
    mine = Path("state/snapshots/mine.jpg")
    mine.parent.mkdir(parents=True)
    mine.write_bytes(b"0" * 20_000)
    for _ in range(2):
        Watcher(bundle, [blinking] * 2, alarm, jsonl="out.jsonl", overwrite=True, video=True).run()
        assert 8000 < size(mine.parent.glob("2*")) <= 15_000 and mine.exists()
        assert 0 < size(Path().glob("out.jsonl*")) <= 2000 and 0 < size(Path("state").glob("events.*")) <= 2000
        assert 0 < size(Path("state/video").iterdir()) <= 30_000
    assert Path("state", read_lines(EVENTS)[-1]["snapshot"]).exists()
    assert read_lines(Path("out.jsonl"))[-1]["frame"] == 39
    assert all(list(VideoFile(video)) for video in Path("state/video").iterdir())


def test_two_watchers_cannot_share_a_folder(bundle, still, alarm):
    with Watcher(bundle, still, alarm), pytest.raises(EdgedetError, match="another watcher"):
        Watcher(bundle, still, alarm)


def test_a_log_mends_a_torn_line_and_outlives_being_deleted():
    path = Path("log")
    path.write_text('{"a": 1}\n{"a": 2')
    log = LineLog(path, 1000, rb'\{"a"')
    log.write('{"a": 3}')
    assert read_lines(path) == [{"a": 1}, {"a": 3}]
    path.unlink()
    log.write('{"a": 4}')
    log.close()
    assert read_lines(path) == [{"a": 4}]


@given(st.lists(st.sampled_from(["put", "put", "deliver", "restart"]), max_size=20))
def test_the_outbox_is_a_bounded_queue_across_restarts(tmp_path_factory, steps):
    folder = tmp_path_factory.mktemp("outbox")
    outbox, model = Outbox(folder, "a", 3), []
    for index, step in enumerate(steps):
        if step == "put":
            assert outbox.put([b"%d" % index]) == (len(model) == 3)
            model = [*model, b"%d" % index][-3:]
        elif step == "restart":
            outbox = Outbox(folder, "a", 3)
        elif model:
            number = outbox.oldest()
            assert outbox.read(number) == model.pop(0)
            outbox.remove(number)
        assert len(outbox) == len(model) == len(list(folder.iterdir()))


def test_a_crowds_events_are_all_on_disk_before_anything_else_sees_them(bundle, still, alarm, receiver):
    receiver.awake.clear()
    alarm["rules"] = [{"name": f"rule {number}", "classes": "disc"} for number in range(40)]
    with Watcher(bundle, still, alarm, webhook=receiver.url) as watcher:
        results = iter(watcher)
        fired = [event["id"] for event in next(results).events]
        assert len(fired) == 40 and fired == logged() == queued("webhook")
        receiver.awake.set()
    assert len(list(Path("state/snapshots").iterdir())) == 1


def test_a_rejected_event_stays_queued_holds_up_no_other_and_fails_the_command(cli, bundle, blinking, alarm, receiver):
    receiver.status = lambda event: 400 if event["track"] == 2 else 200
    Path("watch.yaml").write_text(json.dumps(alarm | {"webhook": receiver.url}))
    done = cli("watch", bundle, blinking, "--config", "watch.yaml")
    assert done.status == 2 and "1 still waiting" in done.out and "status 400" in done.out
    assert [event["track"] for event in receiver.events] == [1, 3, 4, 5] and queued("webhook") == logged()[1:2]
    receiver.status = 200
    assert cli("watch", bundle, blinking, "--config", "watch.yaml").status == 0 and {*receiver.ids} == {*logged()}


def test_events_that_a_brokers_acl_denies_stay_queued(cli, bundle, blinking, film, alarm, broker, subscriber):
    def restart(*topics):
        broker.kill()
        broker.allow(*topics)
        broker.start()

    Path("watch.yaml").write_text(json.dumps(alarm | {"mqtt": broker.settings()}))
    restart("site/status", "site/cameras/#")
    done = cli("watch", bundle, blinking, "--config", "watch.yaml", "--json")
    assert done.status == 2 and done.json["outputs"][-1]["refused"] and "site/events (Not authorized)" in done.err
    assert queued("mqtt") == logged()
    restart("site/events")  # the other topics are now denied, and hold up no event
    assert cli("watch", bundle, film([None]), "--config", "watch.yaml").status == 0
    until(lambda: subscriber.ids == logged())


def test_a_broker_that_speaks_only_mqtt_3_is_spoken_to_in_that(bundle, blinking, alarm, stack):
    """Section 3.1.2.2 of MQTT 3.1.1 says how it answers a newer client."""
    topics = []

    class OldBroker(socketserver.StreamRequestHandler):
        def handle(self):
            while kind := self.rfile.read(1):
                length, shift, byte = 0, 0, 128
                while byte & 128:
                    byte = self.rfile.read(1)[0]
                    length, shift = length | (byte & 127) << shift, shift + 7
                body = self.rfile.read(length)
                name_end = 2 + int.from_bytes(body[:2], "big")
                if kind[0] >> 4 == 1:  # CONNECT
                    self.wfile.write(bytes([0x20, 2, 0, body[name_end] != 4]))
                elif kind[0] >> 4 == 3:  # PUBLISH
                    topics.append(body[2:name_end])
                    self.wfile.write(b"\x40\x02" + body[name_end : name_end + 2])

    server = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), OldBroker))
    threading.Thread(target=server.serve_forever, args=(0.05,)).start()
    stack.callback(server.shutdown)
    Watcher(bundle, blinking, alarm, mqtt={"host": "127.0.0.1", "port": server.server_address[1], "topic": "a"}).run()
    assert topics.count(b"a/events") == 5


def test_a_queue_goes_only_to_its_own_destination(bundle, blinking, film, alarm, receiver, caplog):
    receiver.status, empty = 503, film([None])
    Watcher(bundle, blinking, alarm, webhook=f"{receiver.url}/first").run()
    receiver.status = 200
    Watcher(bundle, empty, alarm, webhook=f"{receiver.url}/second").run()
    assert not receiver.events and "5 events" in caplog.text
    Watcher(bundle, empty, alarm, webhook={"url": f"{receiver.url}/first", "headers": {"Key": "new"}}).run()
    assert receiver.ids == logged()


def test_a_queue_that_release_0_2_0_left_is_delivered_first(bundle, still, alarm, receiver):
    earlier = [{"id": f"{number:032x}", "rule": "seen", "source": "a", "snapshot": None} for number in (9, 10)]
    Path("state/queue/webhook").mkdir(parents=True)
    for number, event in enumerate(earlier, start=9):
        Path(f"state/queue/webhook/{number:012}.json").write_text(json.dumps(event))
    Watcher(bundle, still, alarm, webhook=receiver.url).run()
    assert receiver.events == earlier + read_lines(EVENTS) and not queued("webhook")


def test_two_watchers_on_one_machine_do_not_share_the_default_topic(bundle, still, alarm, broker, subscriber):
    def statuses():
        return {topic: payload for topic, payload in subscriber.messages if topic.endswith("/status")}

    mqtt, usual = broker.settings(topic=None), f"edgedet/{socket.gethostname()}/status"
    with Watcher(bundle, still, alarm, mqtt=mqtt):
        until(statuses)
        Watcher(bundle, still, alarm, mqtt=mqtt, storage="second").run()
        until(lambda: sorted(statuses().values()) == [b"offline", b"online"])
        assert statuses()[usual] == b"online"
    Watcher(bundle, still, alarm, mqtt=mqtt, storage="second").run()  # alone, it keeps the topic that it was given
    until(lambda: sum(topic.endswith("/events") for topic, _ in subscriber.messages) == 2)
    assert len({topic for topic, _ in subscriber.messages if topic.endswith("/events")}) == 1


def test_a_cap_spares_copies_and_edits_whatever_their_names():
    def folder():
        return CappedFolder(Path("pictures"), ledger=Path("ledger"), cap=30)

    first = folder()
    for name in ("1.jpg", "2.jpg"):
        first.write(name, bytes(10))
    first.begin("killed.mp4").write_bytes(bytes(10))
    shutil.copy("pictures/1.jpg", "pictures/0.jpg")
    Path("pictures/2.jpg").write_bytes(bytes(11))
    folder().write("3.jpg", bytes(30))
    assert sorted(file.name for file in Path("pictures").iterdir()) == ["0.jpg", "2.jpg", "3.jpg"]


def test_a_log_is_locked_and_steps_round_a_users_file():
    log = LineLog(Path("log"), 40, rb'\{"a"')
    with pytest.raises(EdgedetError, match="another watcher"):
        LineLog(Path("log"), 40, rb'\{"a"', replace=True)
    Path("log.1").write_text("mine")
    for number in range(6):
        log.write(f'{{"a": {number}}}')
    log.close()
    assert Path("log.1").read_text() == "mine"
    assert read_lines(Path("log.2")) + read_lines(Path("log")) == [{"a": number} for number in (2, 3, 4, 5)]


def test_an_event_is_not_lost_to_a_kill_between_the_log_and_the_queue(
    bundle, still, film, alarm, receiver, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Outbox, "put", lambda *_: sys.exit())
        Watcher(bundle, still, alarm, webhook=receiver.url).run()
    assert len(logged()) == 1 and not queued("webhook")
    Watcher(bundle, film([None]), alarm, webhook=receiver.url).run()
    assert receiver.ids == logged() and len(logged()) == 1
