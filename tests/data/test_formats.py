import json
import shutil

import numpy as np
import pytest
from PIL import Image

from edgedet import EdgedetError
from edgedet.core.images import write_image
from edgedet.data.formats import load_dataset, read_despite_errors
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
        ("1,0.2,0.25,0.2,0.3", "use spaces"),
        ("-1 0.2 0.25 0.2 0.3", "class -1 is not"),
        ("0.5 0.2 0.25 0.2 0.3", "class 0.5 is not"),
        ("1 0.2 0.25 0.2 0.3 0.87", "remove the score"),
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
    assert "1 of 3 boxes are empty" in dataset.notes[0] and "1 of 3 boxes lie partly outside" in dataset.notes[1]
    assert [(problem.file.name, problem.line) for problem in dataset.problems] == [("b.txt", 2)]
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
    ("path", "format_name", "classes", "images", "twins"),
    [
        ("coco/data.yaml", "yolo", 80, {"train": 128, "val": 400}, 0),
        ("coco/instances_val80.json", "coco", 80, {"val": 80}, 0),
        ("hardhat/data.yaml", "yolo", 3, {"train": 800, "val": 300}, 0),
        ("drones", "yolo", 1, {"train": 150, "val": 50}, 5),
        ("road-signs", "voc", 4, {"train": 400, "val": 100}, 1),
        ("visdrone", "visdrone", 10, {"train": 22, "val": 26}, 0),
    ],
)
def test_real_datasets_read_as_they_are(real_data, cli, tmp_path, path, format_name, classes, images, twins):
    summary = cli("data", "check", real_data / path, "--out", tmp_path, "--json").json
    assert len(summary["duplicates"]) == twins and "error" not in {p["severity"] for p in summary["problems"]}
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
    assert cli("data", "check", copy, "--out", tmp_path / "check").refused(image.name, "damaged")
    assert cli("train", "demo", "--data", copy, "--out", tmp_path / "out").refused(image.name, "damaged")
    assert not (tmp_path / "out").exists()


def places(root):
    """Every problem's severity, file name and line."""
    return [(problem.severity, problem.file.name, problem.line) for problem in read_despite_errors(root).problems]


def test_yolo_reading_goes_on_past_each_fault(tmp_path):
    yolo(tmp_path, f"{YOLO_ROW}\n\n7 0.2 0.2 0.1 0.1\n{YOLO_ROW}\n1 40 25 40 30")
    write(tmp_path, {"train/labels/a.txt": "cat", "train/images/empty.jpg": "oops"})
    assert places(tmp_path) == [
        ("error", "a.txt", 1),
        ("error", "empty.jpg", None),
        ("error", "b.txt", 3),
        ("warning", "b.txt", 4),
        ("error", "b.txt", 5),
    ]
    with pytest.raises(EdgedetError, match=r"a\.txt:1: .*lists all 4 errors"):
        load_dataset(tmp_path)


def test_class_names_stay_as_written(tmp_path):
    config = "train: train\nval: valid\ntest:\nnames: {0: no, 1: 007, 2: 1.10, 3: 2024-01-01, 4: 安全帽}"
    assert load_dataset(yolo(tmp_path, config=config)).class_names == ["no", "007", "1.10", "2024-01-01", "安全帽"]


def test_a_class_list_among_the_labels_is_no_label(tmp_path):
    dataset = load_dataset(
        write(yolo(tmp_path), {"train/labels/classes.txt": "cat\ndog", "valid/labels/classes.txt": "x"})
    )
    assert only_label(dataset) == ("dog", BOX) and not dataset.problems


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [("images/val", "labels/val", "classes.txt"), ("val", "val", "val/classes.txt"), ("x_val", "x_val", "obj.names")],
)
def test_yolo_folders_with_no_yaml(tmp_path, images, labels, names):
    files = {f"{images}/b.JPG": None, f"{labels}/b.txt": YOLO_ROW, names: "\ufeffcat \r\nhot dog\r\n\r\n"}
    assert only_label(load_dataset(write(tmp_path, files))) == ("hot dog", BOX)
    with pytest.raises(EdgedetError, match=":2: a blank line"):
        load_dataset(write(tmp_path, {names: "cat\n\ndog"}))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({f"train/images/{n}.jpg": None for n in range(5)}, "6 of 7 train images have no label file"),
        ({f"valid/labels/{n}.txt": YOLO_ROW for n in range(5)}, "5 label files have no image"),
        ({"valid/images/c.HEIC": "ftypheic"}, "c.HEIC is HEIC.*convert it to JPEG"),
    ],
)
def test_labels_or_images_lost_at_scale_stop_the_reading(tmp_path, files, words):
    with pytest.raises(EdgedetError, match=words):
        load_dataset(write(yolo(tmp_path), files))


def test_a_small_split_cannot_lose_its_labels_behind_a_large_one(tmp_path):
    yolo(tmp_path, "\n".join(f"1 1.3 0.{n} 0.1 0.1" for n in range(1, 5)))
    write(tmp_path, {"train/labels/a.txt": "\n".join(f"1 0.{n} 0.5 0.1 0.1" for n in range(100, 300))})
    with pytest.raises(EdgedetError, match="4 of 4 val boxes"):
        load_dataset(tmp_path)


def test_boxes_belong_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 200)).save(yolo(tmp_path) / "valid/images/b.jpg", exif=exif)
    assert only_label(load_dataset(tmp_path)) == ("dog", BOX)


def voc_of_size(root, width, height, box=BOX):
    size = f"<annotation><size><width>{width}</width><height>{height}</height></size>"
    return write(root, {"val/b.jpg": None, "val/b.xml": voc_xml(box=box).replace("<annotation>", size)})


@pytest.mark.parametrize(
    ("size", "warnings"), [((200, 100), 0), ((0, 0), 0), (("", "?"), 0), ((100, 200), 1), ((9, 9), 1)]
)
def test_voc_sizes_come_from_the_image(tmp_path, size, warnings):
    dataset = load_dataset(voc_of_size(tmp_path, *size, box=[20.25, 10.5, 60, 40]))
    assert only_label(dataset) == ("dog", [20.25, 10.5, 60, 40]) and len(dataset.problems) == warnings


def test_boxes_drawn_before_the_image_was_resized_are_refused(tmp_path):
    with pytest.raises(EdgedetError, match=r"is 200×100, not 400×200 as stated.*resized"):
        load_dataset(voc_of_size(tmp_path, 400, 200, box=[100, 50, 300, 150]))


def test_boxes_given_as_fractions_are_refused(tmp_path):
    with pytest.raises(EdgedetError, match="multiply fractions"):
        load_dataset(voc_of_size(tmp_path, 200, 100, box=[0.1, 0.1, 0.3, 0.4]))


def test_voc_faults_have_their_lines(tmp_path):
    boxes = BOX, ["20,5", 10, 60, 40], [60, 10, 20, 40], ["inf", 1, 2, 3]
    objects = "\n".join(voc_xml(box=box).split("</filename>")[1].removesuffix("</annotation>") for box in boxes)
    files = {"a.xml": f"<annotation>\n{objects}\n</annotation>", "b.xml": "<annotation>\n<", "c.xml": voc_xml()}
    assert places(write(tmp_path, files | {"a.jpg": None, "b.jpg": None})) == [
        ("error", "a.xml", 3),
        ("error", "a.xml", 5),
        ("warning", "a.xml", 4),
        ("error", "b.xml", 2),
        ("error", "c.xml", None),
    ]


def test_voc_lists_may_hold_paths_but_not_lose_their_annotations(tmp_path):
    files = {f"JPEGImages/{name}.jpg": None for name in "abcde"} | {f"Annotations/{n}.xml": voc_xml() for n in "ab"}
    write(tmp_path, files | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "C:\\voc\\b.jpg"})
    assert [sample.path.name for sample in load_dataset(tmp_path).split("val")] == ["b.jpg"]
    with pytest.raises(EdgedetError, match="3 images of the ImageSets lists have no XML file"):
        load_dataset(write(tmp_path, {"ImageSets/train.txt": "a\nc\nd\ne"}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_refused(tmp_path, encoding):
    write(tmp_path, {"b.jpg": None})
    (tmp_path / "b.xml").write_text('<!DOCTYPE annotation [<!ENTITY a "dog">]>' + voc_xml("&a;"), encoding)
    with pytest.raises(EdgedetError, match="declares XML entities"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(("name", "mebibytes"), [("val/b.xml", 16), ("val.json", 4096), ("data.yaml", 4)])
def test_an_oversized_annotation_file_is_refused_unread(tmp_path, name, mebibytes):
    with (write(tmp_path, {"val/b.jpg": None}) / name).open("wb") as sparse:
        sparse.truncate((mebibytes + 1) << 20)
    with pytest.raises(EdgedetError, match=f"past the limit of {mebibytes} MiB"):
        load_dataset(tmp_path)


def test_roboflows_coco_layout_with_a_background_image(tmp_path):
    document = json.loads(coco_json("b.jpg", {0: "pets", 1: "cat", 2: "dog"}, 2))
    for category in document["categories"]:
        category["supercategory"] = "pets" if category["id"] else "none"
    files = {"valid/_annotations.coco.json": json.dumps(document), "valid/b.jpg": None, "train/b.jpg": None}
    files["train/_annotations.coco.json"] = json.dumps(document | {"annotations": []})
    dataset = load_dataset(write(tmp_path, files))
    assert (dataset.class_names, only_label(dataset)) == (["cat", "dog"], ("dog", BOX))
    assert [(sample.path.parent.name, len(sample.xyxy)) for sample in dataset.split("train")] == [("train", 0)]


def test_coco_with_quoted_ids_and_another_machines_paths(tmp_path):
    files = {"images/b.jpg": None, "val.json": coco_json("D:\\upload\\b.jpg", {7: "dog"}, "7"), "._val.json": "\0"}
    assert only_label(load_dataset(write(tmp_path, files))) == ("dog", BOX)


def test_coco_faults_name_their_annotations(tmp_path):
    document = json.loads(coco_json("b.jpg", {1: "dog"}, 1))
    faults = {"image_id": 3}, {"category_id": 3}, {"bbox": [1, 2, 3]}, {"bbox": None}, {"bbox": [900, 0, 5, 5]}
    document["annotations"] += [document["annotations"][0] | fault | {"id": n} for n, fault in enumerate(faults, 2)]
    dataset = read_despite_errors(write(tmp_path, {"b.jpg": None, "val.json": json.dumps(document)}))
    causes = "2 has image_id 3", "3 has category_id 3", "4 needs a bbox", "5 needs a bbox", "6 of b.jpg lies outside"
    assert all(
        f"annotation {cause}" in problem.message for cause, problem in zip(causes, dataset.problems, strict=True)
    )
    assert only_label(dataset) == ("dog", BOX)


def test_visdrone_faults_have_their_lines(tmp_path):
    rows = "0,0,50,50,0,0,0,0\n20;10;40;30;1;4\n20,10,0,30,1,4,0,0\n1,1,20,10,40,3,1,4,0,0"
    write(tmp_path, {"val/images/b.jpg": None, "val/annotations/b.txt": rows})
    assert places(tmp_path) == [("error", "b.txt", 2), ("error", "b.txt", 4), ("warning", "b.txt", 3)]


def test_names_that_look_alike_are_one_class(tmp_path):
    names = {"a": "café sign", "b": "cafe\u0301\u00a0sign", "c": " café  sign\n"}
    files = {f"{stem}.xml": voc_xml(name) for stem, name in names.items()} | {f"{stem}.jpg": None for stem in names}
    assert load_dataset(write(tmp_path, files)).class_names == ["café sign"]
