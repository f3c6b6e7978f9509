"""A folder that labels its images in two formats is read only while they agree."""

import json

import pytest

from edgedet.core.errors import EdgedetError
from edgedet.data.formats.loading import load_dataset

DOG = "0 0.25 0.5 0.3 0.6"  # from (20, 20) to (80, 80)
CAT = "1 0.75 0.5 0.1 0.2"


def voc_object(name, corners, difficult=0):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    box = "".join(f"<{side}>{value}</{side}>" for side, value in sides)
    return f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>{box}</bndbox></object>"


# Each has the dog a pixel off, and two objects that a conversion would leave out: a crowd, and a bird.
VOC = voc_object("Dog", (21, 21, 80, 80)) + voc_object("Dog", (1, 1, 9, 9), 1) + voc_object("bird", (90, 1, 99, 9))
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [
        {"id": 1, "image_id": 1, "category_id": 7, "bbox": [21, 21, 59, 59]},
        {"id": 2, "image_id": 1, "category_id": 7, "bbox": [1, 1, 8, 8], "iscrowd": 1},
        {"id": 3, "image_id": 1, "category_id": 3, "bbox": [90, 1, 9, 8]},
    ],
    "categories": [{"id": 3, "name": "bird"}, {"id": 5, "name": "cat"}, {"id": 7, "name": "Dog"}],
}
OTHERS = {
    "voc": {"annotations/val/a.xml": f"<annotation>{VOC}</annotation>"},
    "coco": {"val.json": json.dumps(COCO)},
}


def files(other, yolo_rows):
    return {"images/val/a.jpg": None, "classes.txt": "dog\ncat", "labels/val/a.txt": yolo_rows} | OTHERS[other]


@pytest.mark.parametrize("other", OTHERS)
def test_a_conversion_beside_its_original_changes_nothing(write, tmp_path, other):
    dataset = load_dataset(write(tmp_path, files(other, DOG)))
    assert (dataset.format, len(dataset.samples[0].xyxy)) == (other, 3)


@pytest.mark.parametrize("other", OTHERS)
@pytest.mark.parametrize(
    "corrected",
    ["", "0 0.3 0.5 0.3 0.6", f"{DOG}\n0 0.75 0.5 0.1 0.2", DOG.replace("0", "1", 1)],
    ids=["removed", "moved", "added", "renamed"],
)
def test_a_correction_to_one_format_is_not_passed_over(write, tmp_path, other, corrected):
    with pytest.raises(EdgedetError, match=r"a\.jpg has different boxes in .* and in .*a\.txt"):
        load_dataset(write(tmp_path, files(other, corrected)))


def test_a_data_yaml_or_the_json_file_says_which_is_meant(write, tmp_path):
    write(tmp_path, files("coco", CAT))
    assert len(load_dataset(tmp_path / "val.json").samples[0].xyxy) == 3
    write(tmp_path, {"data.yaml": "val: images/val\nnames: [dog, cat]"})
    assert load_dataset(tmp_path).samples[0].class_ids.tolist() == [1]


def test_a_list_of_classes_alone_is_no_second_format(write, tmp_path):
    write(tmp_path, {"images/val/a.jpg": None, "classes.txt": "dog\ncat"} | OTHERS["voc"])
    assert load_dataset(tmp_path).format == "voc"
