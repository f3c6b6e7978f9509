import json
import shutil

import numpy as np
import pytest

from edgedet import EdgedetError
from edgedet.core.images import write_image
from edgedet.data.formats import load_dataset
from edgedet.data.splits import tuning_split

BOX = [20, 10, 60, 40]  # in a 200×100 image
YOLO_ROW = "1 0.2 0.25 0.2 0.3"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_image(root / name, np.zeros((100, 200, 3), np.uint8))
        else:
            (root / name).write_bytes(content.encode())
    return root


def yolo(root, row=YOLO_ROW, config="train: train/images\nval: valid/images\nnames: [cat, dog]"):
    files = {"train/images/a.jpg": None, "train/images/empty.jpg": None, "valid/images/b.jpg": None}
    return write(root, files | {"train/labels/a.txt": YOLO_ROW, "valid/labels/b.txt": row, "data.yaml": config})


def voc_xml(name="dog", box=BOX, extra=""):
    sides = "".join(
        f"<{side}>{value}</{side}>" for side, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    item = f"<object><name>{name}</name>{extra}<bndbox>{sides}</bndbox></object>"
    return f"<annotation><filename>stale.png</filename>{item}</annotation>"


def coco_json(image, categories, category_id, **extra):
    annotation = {"id": 1, "image_id": 9, "category_id": category_id, "bbox": [20, 10, 40, 30], **extra}
    listed = [{"id": key, "name": name} for key, name in categories.items()]
    return json.dumps({"images": [{"id": 9, "file_name": image}], "annotations": [annotation], "categories": listed})


def only_label(dataset):
    (sample,) = dataset.split("val")
    (class_id,) = sample.class_ids
    return dataset.class_names[class_id], sample.xyxy[0].round(2).tolist()


@pytest.mark.parametrize(
    "row",
    [
        YOLO_ROW,
        f"\ufeff{YOLO_ROW}\r\n\r\n",
        "1.0\t0.2\t0.25\t0.2\t0.3 ",
        f"{YOLO_ROW}\n{YOLO_ROW}",
        "1 0.1 0.1 0.3 0.2 0.2 0.4",
    ],
)
def test_yolo_rows_as_people_save_them(tmp_path, row):
    assert only_label(load_dataset(yolo(tmp_path, row))) == ("dog", BOX)


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat, dog]",
        "path: /home/else/pets\ntrain: train\nval: /home/else/pets/valid\nnames: {1: dog, 0: cat}",
        "train: 'C:\\pets\\train\\images'\nval: [list.txt]\nnames: [cat, dog]\ndownload: raise SystemExit",
    ],
)
def test_yolo_paths_as_people_write_them(tmp_path, config):
    write(yolo(tmp_path, config=config), {"list.txt": "./valid/images/b.jpg\r\n"})
    dataset = load_dataset(tmp_path / "data.yaml")
    assert only_label(dataset) == ("dog", BOX)
    assert [len(sample.xyxy) for sample in dataset.split("train")] == [1, 0]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 40 25 40 30", "divide pixels"),
        ("1 0,2 0,25 0,2 0,3", "points for decimals"),
        ("2 0.2 0.25 0.2 0.3", "class 2 is not one of 0 to 1"),
        ("1 0.2 0.25 0.2", "found 4 values"),
        ("1 nan 0.25 0.2 0.3", "from 0 to 1"),
    ],
)
def test_a_bad_yolo_row_gives_file_line_and_cause(tmp_path, row, cause):
    with pytest.raises(EdgedetError, match=rf"b\.txt:2: .*{cause}"):
        load_dataset(yolo(tmp_path, f"{YOLO_ROW}\n{row}"))


def test_missing_labels_stop_instead_of_becoming_backgrounds(tmp_path):
    shutil.rmtree(yolo(tmp_path) / "train/labels")
    with pytest.raises(EdgedetError, match="no train image has a label file"):
        load_dataset(tmp_path)


def test_boxes_are_clipped_and_empty_ones_counted(tmp_path):
    dataset = load_dataset(yolo(tmp_path, "1 0.95 0.5 0.2 0.2\n0 0.5 0.5 0 0.2"))
    assert only_label(dataset) == ("dog", [170, 40, 200, 60])
    assert "1 of 3 boxes" in dataset.notes[0]
    with pytest.raises(EdgedetError, match="9 of 10 boxes are empty or outside"):
        load_dataset(yolo(tmp_path, "\n".join(f"1 1.3 0.{n} 0.1 0.1" for n in range(1, 10))))


def test_coco_splits_agree_by_name(tmp_path):
    files = {
        "train2017/a.jpg": None,
        "val2017/b.jpg": None,
        "annotations/instances_train2017.json": coco_json("a.jpg", {3: "cat", 18: "dog"}, 3),
        "annotations/instances_val2017.json": coco_json("b.jpg", {0: "dog", 1: "cat"}, 0, iscrowd=1, area=77),
    }
    dataset = load_dataset(write(tmp_path, files))
    assert (dataset.class_names, only_label(dataset)) == (["cat", "dog"], ("dog", BOX))
    assert (dataset.split("val")[0].crowd.tolist(), dataset.split("val")[0].areas.tolist()) == ([True], [77])


def test_coco_with_an_undefined_category_is_refused(tmp_path):
    write(tmp_path, {"b.jpg": None, "val.json": coco_json("b.jpg", {1: "dog"}, 2)})
    with pytest.raises(EdgedetError, match="not valid COCO"):
        load_dataset(tmp_path / "val.json")


def test_voc_image_sets_difficult_and_parts(tmp_path):
    part = "<difficult>1</difficult><part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
    files = {
        "JPEGImages/a.jpg": None,
        "JPEGImages/b.jpg": None,
        "Annotations/a.xml": voc_xml("猫", extra=part),
        "Annotations/b.xml": voc_xml(box=[20.0, 10, 60, "40.00"]),
        "ImageSets/Main/trainval.txt": "a\nb\n",
        "ImageSets/Main/val.txt": "b\r\n",
    }
    dataset = load_dataset(write(tmp_path, files))
    assert (dataset.class_names, only_label(dataset)) == (["dog", "猫"], ("dog", BOX))
    assert dataset.split("train")[0].crowd.tolist() == [True]


def test_visdrone_regions_and_others(tmp_path):
    rows = "20,10,40,30,1,4,0,0,\n0,0,50,50,0,0,0,0\n5,5,9,9,0,11,0,0\n"
    dataset = load_dataset(write(tmp_path, {"DET-val/images/b.jpg": None, "DET-val/annotations/b.txt": rows}))
    assert only_label(dataset) == ("car", BOX)
    assert dataset.split("val")[0].ignore_xyxy.tolist() == [[0, 0, 50, 50]]


def test_a_set_with_no_split_gets_the_same_one_wherever_it_lies(tmp_path):
    files = {name: content for n in range(20) for name, content in ((f"i/{n}.jpg", None), (f"x/{n}.xml", voc_xml()))}
    first, second = (load_dataset(write(tmp_path / folder, files)) for folder in ("here", "there"))
    names = [[{s.path.name for s in dataset.split(split)} for split in ("train", "val")] for dataset in (first, second)]
    assert names[0] == names[1] and list(map(len, names[0])) == [16, 4] and len(set.union(*names[0])) == 20


def test_validation_images_never_train(tmp_path):
    dataset = load_dataset(yolo(tmp_path, config="train: [train, valid]\nval: valid\nnames: [cat, dog]"))
    assert [sample.path.name for sample in dataset.split("train")] == ["a.jpg", "empty.jpg"]


def test_an_imported_model_is_tuned_on_a_superset_of_the_usual_images(dataset):
    (fitting, tuning), (_, wider) = (tuning_split(dataset.split("train"), imported) for imported in (False, True))
    assert (len(fitting), len(tuning), len(wider)) == (288, 32, 160)
    assert set(tuning) < set(wider) and not set(tuning) & set(fitting)


def test_classes_are_matched_by_name(tmp_path):
    dataset = load_dataset(yolo(tmp_path))
    assert dataset.for_model(["dog", "bird", "cat"]).split("val")[0].class_ids.tolist() == [0]
    assert len(dataset.with_classes(["cat"]).split("val")[0].xyxy) == 0
    with pytest.raises(EdgedetError, match="differ from the model's"):
        dataset.for_model(["dog", "bird"])


@pytest.mark.parametrize(
    ("path", "format_name", "classes", "images"),
    [
        ("coco/data.yaml", "yolo", 80, {"train": 128, "val": 400}),
        ("coco/instances_val80.json", "coco", 80, {"val": 80}),
        ("hardhat/data.yaml", "yolo", 3, {"train": 800, "val": 300}),
        ("drones", "yolo", 1, {"train": 150, "val": 50}),
        ("road-signs", "voc", 4, {"train": 400, "val": 100}),
        ("visdrone", "visdrone", 10, {"train": 22, "val": 26}),
    ],
)
def test_real_datasets_read_as_they_are(real_data, cli, path, format_name, classes, images):
    summary = cli("data", "check", real_data / path, "--json").json
    assert (summary["format"], len(summary["classes"])) == (format_name, classes)
    assert {name: split["images"] for name, split in summary["splits"].items()} == images
    assert all(split["boxes"] >= split["images"] for split in summary["splits"].values())


def test_keypoints_are_not_a_polygon(tmp_path):
    config = "train: train\nval: valid\nnames: [cat, dog]\nkpt_shape: [2, 2]"
    assert only_label(load_dataset(yolo(tmp_path, f"{YOLO_ROW} 0.5 0.5 0.9 0.9", config))) == ("dog", BOX)


@pytest.mark.parametrize("name", ["b.TXT", "b.jpg.txt"])
def test_label_files_under_their_other_usual_names(tmp_path, name):
    (yolo(tmp_path) / "valid/labels/b.txt").rename(tmp_path / "valid/labels" / name)
    assert only_label(load_dataset(tmp_path)) == ("dog", BOX)


def test_labels_that_lost_their_images_stop_the_reading(tmp_path):
    with pytest.raises(EdgedetError, match=r"1 label files have no image, such as renamed\.txt"):
        load_dataset(write(yolo(tmp_path), {"train/labels/renamed.txt": YOLO_ROW}))


def test_a_truncated_image_is_found_before_training(cli, scenes, tmp_path):
    copy = shutil.copytree(scenes.parent, tmp_path / "scenes")
    image = copy / "images/val/synthetic-val-0003.jpg"
    image.write_bytes(image.read_bytes()[:1500])
    assert cli("data", "check", copy).refused(image.name, "damaged")
    assert cli("train", "demo", "--data", copy, "--out", tmp_path / "out").refused(image.name, "damaged")
    assert not (tmp_path / "out").exists()
