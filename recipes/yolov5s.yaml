# edgedet build yolov5s --data data.yaml --out runs/yolov5s
base: yolov5n
description: YOLOv5 small
model: {width: 0.5}
weights: yolov5s.pt
