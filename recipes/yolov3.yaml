# edgedet build yolov3 --data data.yaml --out runs/yolov3
description: YOLOv3, the baseline of YOLOv3-CR and -CRS
model: {family: yolov3}
weights: yolov3.weights
train: {imgsz: 416, test_imgsz: 512, box_loss: giou, decay: cosine}
