import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from edgedet import Detections, Detector, EdgedetError
from edgedet.core import boxes
from edgedet.core.bundle import Bundle
from edgedet.core.media.images import read_image
from edgedet.core.media.inputs import load_image


@pytest.fixture(scope="module")
def detector(bundle):
    return Detector(bundle)


@pytest.fixture
def copy(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "копия bundle")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_boxes_are_in_the_source_images_pixels(bundle, dataset, backend, precision):
    detector, hits = Detector(bundle, backend=backend, precision=precision), []
    assert (detector.backend, detector.precision, detector.class_names) == (backend, precision, dataset.class_names)
    for sample in dataset.split("val")[:10]:
        found = detector(cv2.resize(read_image(sample.path), None, fx=5, fy=5, interpolation=cv2.INTER_NEAREST))
        overlaps = boxes.iou(sample.xyxy * 5, found.xyxy) * (sample.class_ids[:, None] == found.class_ids)
        hits += list(overlaps.max(axis=1, initial=0) > 0.5)
    assert np.mean(hits) > 0.8


def test_results_are_the_callers_own_and_threads_may_share(detector, dataset):
    paths = [sample.path for sample in dataset.split("val")]
    expected = [detector(path).xyxy.tolist() for path in paths]
    with ThreadPoolExecutor(4) as pool:
        assert [found.xyxy.tolist() for found in list(pool.map(detector, paths))] == expected


def test_paths_and_array_layouts_agree(detector, dataset):
    path = dataset.split("val")[0].path
    image = read_image(path)
    forms = [
        str(path),
        path.read_bytes(),
        Image.fromarray(image[..., ::-1]),
        Image.fromarray(image[..., ::-1]).convert("RGBA"),
        cv2.cvtColor(image, cv2.COLOR_BGR2BGRA),
        np.asfortranarray(image),
        image[..., ::-1].copy()[..., ::-1],
    ]
    assert len(detector(image)) and all(detector(form).xyxy.tolist() == detector(image).xyxy.tolist() for form in forms)
    grey = image[..., 1]
    assert detector(grey).scores.tolist() == detector(np.dstack([grey] * 3)).scores.tolist()


def test_detections_can_be_looped_over_and_indexed(detector, dataset):
    found = detector(dataset.split("val")[0].path)
    *_, (box, score, class_id) = found
    last = found[-1]
    assert ([box.tolist()], [score], [class_id]) == (last.xyxy.tolist(), last.scores.tolist(), last.class_ids.tolist())


def test_an_empty_scene_gives_empty_arrays(bundle):
    found = Detector(bundle, score=0.9)(np.full((1, 500, 3), 90, np.uint8))
    assert (found.xyxy.shape, found.scores.shape, found.class_ids.shape) == ((0, 4), (0,), (0,))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((9, 9, 3)), "uint8"),
        (np.zeros((3, 9, 9), np.uint8), "shape"),
        (None, "NoneType"),
        ("no.jpg", "not exist"),
        ("clip.mp4", "is a video"),
        (["a.jpg", "b.jpg"], "detector.batch"),
        pytest.param("QUJD" * 2000, "name too long", id="base64"),
        (b"no image", "not an image"),
        (Image.new("F", (9, 9)), "mode F"),
    ],
)
def test_a_bad_image_is_named(detector, image, cause):
    with pytest.raises(EdgedetError, match=cause):
        detector(image)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "openvin"}, "did you mean 'openvino'"),
        ({"score": 25}, "from 0 to 1"),
        ({"score": "high"}, "from 0 to 1"),
        ({"iou": None}, "from 0 to 1"),
        ({"threads": 0}, "whole number"),
        ({"tile": 64.5}, "whole number"),
        ({"backend": ["openvino"]}, "of type list"),
        ({"precision": "int4"}, "no int4 variant"),
    ],
)
def test_a_bad_option_is_named(bundle, options, cause):
    with pytest.raises(EdgedetError, match=cause):
        Detector(bundle, **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(format_version=4, novelty=1), "version 4.*upgrade edgedet"),
        (lambda manifest: manifest["contract"]["input"].update(height=32), "does not fit its graphs"),
        (lambda manifest: manifest.pop("contract"), "damaged"),
        (lambda manifest: manifest["files"].update({"../x.onnx": ""}), "outside the bundle"),
        (lambda manifest: manifest["variants"][0].update(graph="/etc/hostname"), "damaged"),
    ],
)
def test_a_bad_manifest_is_named(copy, change, cause):
    edit_manifest(copy, change)
    with pytest.raises(EdgedetError, match=cause):
        Detector(copy)


def test_a_changed_graph_is_refused(copy):
    variants = Bundle.open(copy).manifest.variants
    for graph in {copy / variant.graph for variant in variants}:
        graph.write_bytes(graph.read_bytes()[:-1])
    with pytest.raises(EdgedetError, match=r"damaged: .* is missing or changed"):
        Detector(copy)
    for variant in variants:
        with pytest.raises(EdgedetError, match=f"damaged: .*{variant.graph} is missing or changed"):
            Detector(copy, backend=variant.backend, precision=variant.precision)


def test_an_unwritable_cache_costs_nothing_but_time(bundle, dataset, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("EDGEDET_CACHE", str(tmp_path / "file"))
    assert len(Detector(bundle, backend="openvino")(dataset.split("val")[0].path))


@pytest.fixture(scope="module")
def crowd(dataset):
    """Four scenes in one image, small enough that their scores vary."""
    first, second, third, fourth = (read_image(sample.path) for sample in dataset.split("val")[:4])
    return np.vstack([np.hstack([first, second]), np.hstack([third, fourth])])


def test_a_pil_image_is_turned_upright_as_its_file_is(detector, dataset, tmp_path):
    path = dataset.split("val")[0].path
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(read_image(path))[..., ::-1]).save(tmp_path / "turned.png", exif=exif)
    with Image.open(tmp_path / "turned.png") as turned:
        assert detector(turned).to_records() == detector(path).to_records()


@pytest.mark.parametrize("tile", [None, 96])
def test_a_calls_score_and_classes_give_what_detectors_with_those_scores_do(bundle, crowd, tile):
    def records(score, name):
        return [record for record in Detector(bundle, score, tile=tile)(crowd).to_records() if record["class"] == name]

    detector = Detector(bundle, score=0.1, tile=tile)
    before = detector(crowd).to_records()
    middle = float(np.median([record["score"] for record in records(0.1, "disc")])) + 1e-3
    assert detector(crowd, score=0.02, classes="square").to_records() == records(0.02, "square")
    (found,) = detector.batch([crowd], score={"disc": middle}, classes=["disc", np.int64(2)])
    assert found[found.class_ids == 0].to_records() == records(middle, "disc") != records(0.1, "disc")
    assert found[found.class_ids != 0].to_records() == records(0.1, "triangle") != []
    assert len(detector(crowd, classes=[])) == 0 and detector(crowd).to_records() == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"score": 50}, "from 0 to 1"),
        ({"score": [0.5]}, "from 0 to 1"),
        ({"score": {"disc": float("nan")}}, "from 0 to 1"),
        ({"score": {"disk": 0.5}}, "did you mean 'disc'"),
        ({"classes": [3]}, "from 0 to 2"),
        ({"classes": -1}, "from 0 to 2"),
        ({"classes": [True, False, True]}, "not a class"),
    ],
)
def test_a_calls_bad_option_is_named(detector, crowd, options, cause):
    with pytest.raises(EdgedetError, match=cause):
        detector(crowd, **options)


def test_batch_refuses_one_image_and_takes_a_stack(detector, crowd):
    for one in (crowd, crowd[..., 0], "a.jpg", b"encoded", Image.fromarray(crowd), None):
        with pytest.raises(EdgedetError, match="list of images"):
            detector.batch(one)
    assert [found.names for found in detector.batch(np.stack([crowd] * 2))] == [detector(crowd).names] * 2


@pytest.mark.parametrize("count", [1, 2])
def test_detections_are_not_selected_by_one_truth_value(count):
    found = Detections(np.ones((count, 4)), np.ones(count), np.zeros(count, int), class_names=["car"])
    with pytest.raises(EdgedetError, match="`names` is a list"):
        found[found.names == "car"]
    assert len(found[[name == "car" for name in found.names]]) == count


def test_detections_give_names_crops_and_a_drawn_copy():
    image = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
    original, pil = image.copy(), Image.fromarray(image[..., ::-1])
    xyxy = np.array([[10.6, 30.2, 20.1, 45], [70, 50, 80, 60]], np.float32)
    found = Detections(xyxy, np.array([0.9, 0.5], np.float32), np.array([1, 0]), class_names=("cat", "dog"))
    assert (found.names, found[1].names, Detections.join([found, found[0]]).names[2]) == (
        ["dog", "cat"],
        ["cat"],
        "dog",
    )
    assert found.to_records()[0] == {"class": "dog", "class_id": 1, "score": 0.9, "xyxy": [10.6, 30.2, 20.1, 45]}
    dog, cat = found.crops(image)
    assert np.array_equal(dog, image[30:45, 10:21]) and np.array_equal(cat, image[50:, 70:])
    assert found.crops(pil)[0].tobytes() == pil.crop((10, 30, 21, 45)).tobytes()
    drawn, dog[:] = found.draw(image), 0
    assert (drawn[45, 12:19] == drawn[45, 12]).all() and np.array_equal(drawn[50:, :10], image[50:, :10])
    assert np.array_equal(np.asarray(found.draw(pil))[..., ::-1], drawn) and np.array_equal(image, original)
    with pytest.raises(EdgedetError, match="outside this 40×60 image"):
        found.crops(image[:, :40])


def test_a_clone_has_its_own_threads_and_outlives_the_original(bundle, crowd):
    with Detector(bundle, score=0.1, threads=2) as first:
        second, expected = first.clone(threads=1), first(crowd).names
    assert (first.streams, second.streams, second.threads, second(crowd).names) == (2, 1, 1, expected)


FORKING = """
import os, signal, sys
from edgedet import Detector, EdgedetError
bundle, image, backend = sys.argv[1:]
detector = Detector(bundle, backend=backend, precision="fp32", threads=2)
expected = detector(image).names
with detector._lock:  # as when another thread is using it
    child = os.fork()
    if not child:
        signal.alarm(30)
        for detect in (lambda: detector, lambda: Detector(bundle, backend=backend), lambda: Detector(bundle)):
            try:
                print(detect()(image).names == expected)
            except EdgedetError as error:
                print("forked" in str(error) and "refused")
        detector.close()
        sys.exit(0)
print(os.waitpid(child, 0)[1], detector(image).names == expected)
"""


@pytest.mark.parametrize(("backend", "outcome"), [("onnxruntime", "True"), ("openvino", "refused")])
def test_a_forked_child_works_or_is_refused_and_then_exits(bundle, dataset, backend, outcome):
    arguments = bundle, dataset.split("val")[0].path, backend
    printed = subprocess.check_output([sys.executable, "-c", FORKING, *arguments], text=True)
    assert printed.split() == [outcome, outcome, "True", "0", "True"]


@pytest.mark.parametrize("mode", ["I;16", "I"])
def test_a_16_bit_pil_image_is_not_clipped(mode):
    thermal = np.random.default_rng(0).integers(29000, 29500, (40, 60), np.uint16)
    pil = Image.fromarray(thermal if mode == "I;16" else thermal.astype(np.int32))
    assert pil.mode == mode and np.array_equal(load_image(pil), np.dstack([thermal] * 3))
    found = Detections(np.array([[5, 20, 15, 30]], np.float32), np.ones(1), np.zeros(1, int), class_names=["hot"])
    assert np.array_equal(found.crops(pil)[0], thermal[20:30, 5:15]) and found.draw(pil).mode == "RGB"


def test_a_url_is_refused_without_its_secrets(detector):
    for takes_a_path in (detector, Detector):
        with pytest.raises(EdgedetError, match="cannot be a URL") as refusal:
            takes_a_path("rtsp://admin:hunter2@camera.invalid/live?token=hunter2")
        assert "hunter2" not in str(refusal.value)


def test_closing_during_a_call_lets_that_call_finish(bundle, detector, dataset):
    """As a signal's handler does, which runs in the thread that it interrupts."""
    paths = [sample.path for sample in dataset.split("val")[:2]]
    interrupted = Detector(bundle)

    def images():
        yield paths[0]
        interrupted.close()
        yield paths[1]

    assert [found.names for found in interrupted.batch(images())] == [detector(path).names for path in paths]
    with pytest.raises(EdgedetError, match="closed"):
        interrupted(paths[0])


def test_a_call_during_a_detectors_own_call_is_refused(detector):
    frame = np.zeros((64, 64, 3), np.uint8)
    with pytest.raises(EdgedetError, match="during its own call"):
        detector.batch(frame for _ in range(2) if len(detector(frame)) == 0)
    assert len(detector.batch([frame, frame])) == 2
