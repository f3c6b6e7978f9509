# edgedet build yolov5n --data data.yaml --out runs/yolov5n
description: YOLOv5 nano, the fastest
model: {family: yolov5, width: 0.25, depth: 0.33, anchors: auto}
weights: yolov5n.pt
