"""Configs, sources and secrets."""

import json
import shutil
import subprocess
import sys
from itertools import permutations
from pathlib import Path
from urllib.parse import unquote, urlsplit

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from edgedet import EdgedetError, Watcher
from edgedet.camera.analytics.checks import check_rules
from edgedet.camera.analytics.scene import Scene
from edgedet.camera.config import Camera, Config, load_config
from edgedet.camera.sources.addresses import parse_source
from edgedet.core.schema import section_in
from edgedet.data.formats.visdrone import CLASS_NAMES as VISDRONE

EXAMPLES = Path(__file__).parents[2] / "examples"
ALL = "[[0, 0], [1, 0], [1, 1], [0, 1]]"
RULE = "rules: [{name: a, classes: disc}]\n"


@pytest.mark.parametrize(
    ("source", "kind", "name"),
    [
        ("rtsp://admin:pw@cam.example:554/live/1", "stream", "cam.example:554/live/1"),
        ("RTSP://cam.example/user=admin_password=pw_channel=1", "stream", "cam.example"),
        ("http://cam.example/video.cgi?user=admin&pwd=pw", "stream", "cam.example/video.cgi"),
        ("rtsps://cam.example/${STREAM_KEY}", "stream", "cam.example"),
        ("rtsps://cam.example:7441/Zk3TokenQ9x7?enableSrtp", "stream", "cam.example:7441"),
        ("rtmp://cam.example/live/abcd-efgh-ijkl-mnop", "stream", "cam.example"),
        ("rtsp://cam.example/h264Preview_01_main", "stream", "cam.example/h264Preview_01_main"),
        ("${CAMERA_URL}", "stream", "cam.example"),
        (1, "device", "/dev/video1"),
        ("/dev/v4l/by-id/usb-cam", "device", "/dev/v4l/by-id/usb-cam"),
        ("csi:1", "gstreamer", "csi:1"),
        ("rtspsrc location=rtsp://cam.example user-pw=pw ! decodebin", "gstreamer", "rtspsrc"),
        ("clips/look ! a drone.mp4", "file", "clips/look ! a drone.mp4"),
    ],
)
def test_sources_are_told_apart_and_named_without_secrets(source, kind, name, monkeypatch):
    monkeypatch.setenv("STREAM_KEY", "k3y")
    monkeypatch.setenv("CAMERA_URL", "rtsp://cam.example/token")
    address = parse_source(Camera(source=source))
    assert (address.kind, address.name) == (kind, name)
    assert address.target.count("appsink") == (kind == "gstreamer")


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_password_gets_from_the_environment_into_a_url(password):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PW", password)
        address = parse_source(Camera(source="rtsp://admin:${PW}@cam.example"))
    assert (unquote(urlsplit(address.target).password), address.name) == (password, "cam.example")


@pytest.mark.parametrize("password", ["a#b", "a@b", "a/b", "a?b", "a:b c", "100%"])
def test_a_pasted_password_is_encoded(password):
    url = urlsplit(parse_source(Camera(source=f"rtsp://admin:{password}@cam.example/live")).target)
    assert (unquote(url.password), url.hostname, url.path) == (password, "cam.example", "/live")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rule: []", ["did you mean 'rules'"]),
        ("rules: [{name: a, classes: disk}]", ["rule 'a'", "did you mean 'disc'"]),
        ("rules: [{name: a, classes: disc, second: 2}]", ["did you mean 'rules.0.seconds'"]),
        ("rules: [{name: a, classes: disc, zone: pump}]", ["zone 'pump'"]),
        ("rules: [{name: a, classes: disc}, {name: a, classes: square}]", ["two rules"]),
        ("zones: {pump: [[0, 0], [640, 0], [640, 360]]}", ["zones.pump", "fractions"]),
        ("zones: {pump: [[0, 0], [0.5, 0.5], [1, 1]]}", ["enclose nothing"]),
        ("blur: {areas: [[[0, 0], [1, 0], [0, 1], [1, 1]]]}", ["blur.areas.0", "crosses itself"]),
        ("counted_zones: z\nzones: {z: ALL}\ncameras: [{source: CLIP, zones: {zz: ALL}}]", ["no rule names", "'zz'"]),
        ("rules: [{name: a, classes: [disc, square]}]\nclasses: disc", ["never fire for 'square'", "`classes` filter"]),
        ("rules: [{name: a, classes: [disc, square]}]\nscore: {square: 1}", ["never fire for 'square'"]),
        ("rules: [{name: a, classes: [disc, square], score: 0.2}]\nscore: {disc: 0.2}", ["no 'square' under 0.25"]),
        ("rules: [{name: a, classes: disc, zone: }]", ["`zone` is empty"]),
        ("rules: [{name: a, classes: disc, score: 0.1}]", ["score of 0.1", "under 0.25"]),
        (RULE + "cameras: [{source: CLIP, zones: {pmup: " + ALL + "}}]", ["no rule names", "'pmup'"]),
        (RULE + "classes: [square]", ["never fire", "`classes` filter"]),
        (RULE + "score: {disc: 1}", ["never fire"]),
        (RULE + "min_size: 50\nmax_size: {disc: 40}", ["never fire", "min_size"]),
        (RULE + f"masks: [{ALL}]", ["never fire", "masks cover"]),
        ("rules: [{name: a, classes: disc, without: disc}]", ["never fire", "both"]),
        ("rules: [{name: a, classes: disc, without: square}]\nclasses: disc", ["every object", "'square'"]),
        ("rules: [{name: a, classes: disc, line: gate}]", ["add line 'gate'"]),
        ("rules: [{name: a, classes: disc, direction: in}]", ["needs a `line`"]),
        ("rules: [{name: a, classes: disc, line: gate, seconds: 2}]", ["remove `seconds`"]),
        ("lines: {gate: [[0, 1], [1, 1]]}", ["frame's edge"]),
        ("score: {disk: 0.5}", ["score", "did you mean 'disc'"]),
        ("blur: {classes: face}", ["blur", "unknown class 'face'"]),
        (RULE + "pictures: false\nclips: true", ["`pictures` is false", "`clips`"]),
        ("score: 25", ["from 0 to 1"]),
        ("tile: 2", ["tile is 2"]),
        ("http: 70000", ["http.port"]),
        ("webhook: http://127.0.0.1:9/", ["add `rules`"]),
        (RULE + "webhook: ftp://127.0.0.1/hunter2", ["webhook's URL"]),
        (RULE + 'webhook: {url: "http://127.0.0.1:9/", headers: {Key: "hunter2\\nx"}}', ["header 'Key'"]),
        (RULE + "mqtt: {host: 127.0.0.1, password: '${NOT_SET}'}", ["NOT_SET is not set"]),
        (RULE + "mqtt: {host: 127.0.0.1, password: [hunter2]}", ["mqtt.password"]),
        (RULE + "mqtt: {host: 127.0.0.1, ca: absent.pem}", ["cannot be loaded"]),
        (RULE + "mqtt: mqtt://me:hunter2@127.0.0.1", ["mqtt.host", "name alone"]),
        (RULE + "mqtt: {host: 127.0.0.1, topic: 'a/#'}", ["mqtt.topic", "wildcard"]),
        (RULE + "mqtt: {host: 127.0.0.1, password: 0123}", ["mqtt.password", "in quotes"]),
        ("mqtt: {password: ${hunter2}}", ["watch.yaml:1", "${NAME} in quotes"]),
        ("mqtt: {host: 127.0.0.1, password:hunter2}", ["mqtt", "space after each key's colon"]),
        ("mqtt: {host: 127.0.0.1, password: a,hunter2}", ["mqtt", "holds a comma"]),
        ("webhook: {url:https://127.0.0.1/hunter2}", ["webhook", "space after each key's colon"]),
        ("cameras: [{source: rtsp://me:a,hunter2@127.0.0.1/a}]", ["cameras.0", "holds a comma"]),
        ("mqtt:\n  password: @hunter2", ["watch.yaml:2: not valid YAML"]),
        ("cameras: [{source: a.mp4, rotation: 90}]", ["did you mean 'cameras.0.rotate'"]),
        ("mqtt:\n  password: *hunter2", ["watch.yaml:2"]),
        ("mqtt:\n  password: !hunter2 x", ["watch.yaml:2"]),
    ],
)
def test_a_bad_config_is_refused_without_its_secrets(cli, bundle, still, text, words):
    Path("watch.yaml").write_text(text.replace("CLIP", str(still)).replace("ALL", ALL))
    sources = [] if "cameras" in text else [still]
    done = cli("watch", bundle, *sources, "--config", "watch.yaml", "--jsonl", "out.jsonl")
    assert done.refused(*words) and "hunter2" not in done.err, done.err
    assert not Path("out.jsonl").exists()


def refusal(settings):
    try:
        load_config(yaml.safe_load(settings) if isinstance(settings, str) else settings, {})
    except EdgedetError as error:
        return str(error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_size: 0.5", "in pixels"),
        ("max_size: 1", "in pixels"),
        ("cameras: [{source: a.mp4, min_size: {car: 0.05}}]", "in pixels"),
        ("score: {car: yes}", "no switch"),
        ("max_size: {car: off}", "no switch"),
        ("zones: {z: [[0, 0], [on, 0], [1, 1]]}", "no switch"),
        (f"masks: {ALL}", "as in `masks: [[["),
        ("blur: [person]", "as in `blur: {classes: ["),
        ("clips: 10", "as in `clips: {before"),
        ("rules: {a: {classes: [car]}}", "as in `rules: [{name"),
        ("cameras: {gate: {source: a.mp4}}", "as in `cameras: [{name"),
        ("rules: [{classes: [car]}]", "`name` is missing"),
        ("rules: [{name: a, class: car}]", "did you mean 'rules.0.classes'"),
    ],
)
def test_a_value_of_the_wrong_kind_is_answered_with_the_right_one(text, words):
    assert words in refusal(text)


def test_a_dry_run_checks_the_outputs_without_their_variables():
    mqtt = {"host": "${NOT_SET}", "port": "${NOT_SET}", "password": "${NOT_SET}"}
    assert load_config({"mqtt": mqtt}, {"dry_run": True}).mqtt is None
    assert "did you mean 'mqtt.port'" in refusal({"dry_run": True, "mqtt": mqtt | {"prot": 1883}})


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("Streaming/Channels/101", "Streaming/Channels/101"),
        ("cam/realmonitor?hunter2", "cam/realmonitor?***"),
        ("Zk3TokenQ9x7", "***"),
    ],
)
def test_watch_shows_as_much_of_a_path_as_a_cameras_name_does(cli, bundle, path, shown):
    done = cli("watch", bundle, "a.mp4", "--backend", f"rtsp://me:hunter2@127.0.0.1/{path}")
    assert done.status == 2 and f"127.0.0.1/{shown}" in done.err and "hunter2" not in done.err


def every_key(section=Config, around=lambda values: values):
    """Each key, with a function that gives a whole config in which it has some value."""
    examples = {"source": "a", "name": "a", "classes": "a", "host": "a", "url": "a", "port": 80}
    required = {key: examples[key] for key, field in section.model_fields.items() if field.is_required()}
    for key, field in section.model_fields.items():

        def config_with(value, key=key):
            return around(required | {key: value})

        yield key, config_with
        if inner := section_in(field.annotation):
            is_list = key in ("cameras", "rules")
            yield from every_key(inner, lambda values, put=config_with, many=is_list: put([values] if many else values))


def test_no_key_takes_a_boolean_for_a_number_or_answers_in_pydantics_words():
    switches = {"gating", "thresholds", "track", "overwrite", "pictures", "video", "clips", "collect", "dry_run"}
    switches |= {"report_end", "tls", "snapshots", "home_assistant"}
    for key, config_with in every_key():
        assert (refusal(config_with(True)) is None) == (key in switches) and refusal(config_with([True, True])), key
        for value in (None, "two words", 2.5, [], [2], [[0.5, 0.5]], {1: 2}, [{"a": None}], {"a": [1]}):
            message = refusal(config_with(value)) or ""
            assert not any(words in message for words in ("a valid", "required", "after validation", "should be str"))


def test_only_the_orders_of_corners_that_go_round_a_polygon_are_taken():
    """A convex pentagon can be walked from each corner, in two directions."""
    corners = [(0.5, 0), (1, 0.4), (0.8, 1), (0.2, 1), (0, 0.4)]
    taken = [order for order in permutations(corners) if not refusal({"masks": [order]})]
    assert len(taken) == 10
    assert {round(cv2.contourArea(np.array(order, np.float32)), 4) for order in taken} == {0.68}
    notched, closed = [(0, 0), (1, 0), (1, 1), (0.5, 0.2), (0, 1)], [*corners, corners[0]]
    crossed_at_a_corner = [(0, 0), (1, 0), (0.5, 0.5), (0, 1), (1, 1)]
    assert not refusal({"masks": [notched, closed]}) and refusal({"masks": [crossed_at_a_corner]})


@pytest.mark.parametrize(
    ("text", "host"), [(8080, "127.0.0.1"), ("localhost:8080", "localhost"), ("[::1]:8080", "::1")]
)
def test_http_is_a_port_or_a_host_and_a_port(text, host):
    assert load_config({"http": text}, {}).http.model_dump() == {"host": host, "port": 8080}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("rstp://admin:hunter2@127.0.0.1/a", "did you mean 'rtsp'"),
        ("rtsp:/admin:hunter2@127.0.0.1/a", "does not exist"),
        ("admin:hunter2@127.0.0.1/a", "does not exist"),
        ("rtsp://admin:hunter2/a", "host and port"),
        ("rtsp://admin:12/hunter2@127.0.0.1/a", "ambiguous"),
    ],
)
def test_a_mistyped_url_is_refused_without_its_password(cli, bundle, source, words):
    for done, cause in ((cli("watch", bundle, source), words), (cli("watch", source, bundle), "")):
        assert done.refused(cause) and "hunter2" not in done.err, done.err


def test_what_is_missing_is_named(cli, bundle, still, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    Path("watch.yaml").write_text(RULE + "clips: true")
    monkeypatch.setattr("cv2.videoio_registry.hasBackend", lambda _: False)
    assert cli("watch", bundle).refused("nothing to watch")
    assert cli("watch", bundle, still, "--config", "watch.yaml").refused("pip install '.[video]'")
    assert cli("watch", bundle, "csi:0").refused("GStreamer")


def test_outputs_go_under_the_home_folder_and_keep_a_name_in_any_script(bundle, still, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    cameras = [{"source": still, "name": name} for name in ("前门/a", "𠮷" * 80)]
    Watcher(bundle, cameras, storage="~/state", jsonl="~/out.jsonl", video=True).run()
    assert {video.stem.partition("Z-")[2] for video in (home / "state/video").iterdir()} == {"前门-a", "𠮷" * 50}
    assert (home / "out.jsonl").is_file() and not Path("~").exists()


def test_zones_and_lines_are_drawn_on_a_picture_smaller_than_their_names(bundle):
    cv2.imwrite("tiny.png", np.zeros((2, 3, 3), np.uint8))
    (result,) = Watcher(bundle, "tiny.png", zones={"pump": json.loads(ALL)}, lines={"gate": [[0.5, 0], [0.5, 1]]})
    assert result.annotated().shape == (2, 3, 3) and result.annotated().any()


def test_the_command_line_has_the_last_word(cli, bundle, still):
    Path("watch.yaml").write_text(json.dumps({"cameras": ["rtsp://a:${NOT_SET}@127.0.0.1:9"], "score": 1}))
    status = cli("watch", bundle, still, "--config", "watch.yaml", "--score", 0.4, "--json").json
    assert status["objects"] == {"disc": 20} and len(status["sources"]) == 1


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("fuel-station", ["head", "helmet"]),
        ("street", VISDRONE),
        ("drones", ["drone"]),
        ("docker/site/watch", ["person"]),
    ],
)
def test_the_examples_load(name, classes, monkeypatch):
    for variable in ("CAMERA_PASSWORD", "MQTT_PASSWORD", "WEBHOOK_TOKEN"):
        monkeypatch.setenv(variable, "hunter2")
    config = load_config(EXAMPLES / f"{name}.yaml", {})
    check_rules(config, {camera.name: Scene(config, camera, classes, {"default": 0.25}) for camera in config.cameras})
    assert config.rules and all(parse_source(camera).kind != "file" for camera in config.cameras)
    assert "hunter2" not in repr(config)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "edgedet.service"
    unit.write_text((EXAMPLES / unit.name).read_text().replace("/opt/edgedet/venv/bin/edgedet", sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
