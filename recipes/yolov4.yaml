# edgedet build yolov4 --data data.yaml --out runs/yolov4
description: YOLOv4, the baseline of the traffic-sign detector
model: {family: yolov4}
weights: yolov4.weights
train: {imgsz: 416}
