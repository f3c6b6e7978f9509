# edgedet build yolov3-crs --data data.yaml --out runs/yolov3-crs
base: yolov3-cr
description: YOLOv3 with the lighter RFBS_CSP and fitted anchors
model: {context: rfbs}
