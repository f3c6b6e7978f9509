"""SAHI driving the peer's export. This runs in the peer's environment."""

import json
import sys
from pathlib import Path

import cv2
import peer
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction


class PeerModel(DetectionModel):
    """SAHI hands on the array that it was given, so frames stay BGR throughout."""

    def set_model(self, model):
        self.model = model

    def perform_inference(self, image):
        self._original_predictions = self.model(image).tolist()

    def _create_object_prediction_list_from_original_predictions(self, shift_amount_list, full_shape_list):
        place = {"shift_amount": shift_amount_list, "full_shape": full_shape_list}
        place = {key: value[0] if value and isinstance(value[0], list) else value for key, value in place.items()}
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(xyxy, int(class_id), str(int(class_id)), score=score, **place)
                for *xyxy, score, class_id in self._original_predictions
                if xyxy[2] > xyxy[0] and xyxy[3] > xyxy[1]
            ]
        ]


def detector(model, shape, merging, score=0.25, **nms):
    """From a frame to rows of xyxy, score and class, with tiles of the input's shape and the whole frame."""
    detect = PeerModel(model=peer.detector(model, shape, 1, conf_thres=score, **nms), confidence_threshold=score)
    kind, metric = merging.split("/")
    options = {"postprocess_type": kind, "postprocess_match_metric": metric, "force_postprocess_type": True}

    def sliced(frame):
        found = get_sliced_prediction(frame, detect, *shape, verbose=0, **options).object_prediction_list
        return [[*map(float, each.bbox.to_xyxy()), float(each.score.value), each.category.id] for each in found]

    return sliced


def predict(images, out, **options):
    detect = detector(**options, multi_label=True, max_det=500)
    paths = json.loads(Path(images).read_text())
    Path(out).write_text(json.dumps([detect(cv2.imread(path)) for path in paths]))


if __name__ == "__main__":
    globals()[sys.argv[1]](**json.loads(sys.argv[2]))
