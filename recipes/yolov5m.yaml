# edgedet build yolov5m --data data.yaml --out runs/yolov5m
base: yolov5n
description: YOLOv5 medium
model: {width: 0.75, depth: 0.67}
weights: yolov5m.pt
