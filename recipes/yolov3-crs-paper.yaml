# edgedet build yolov3-crs-paper --data data.yaml --out runs/yolov3-crs-paper
base: yolov3-cr-paper
description: YOLOv3-CRS with the paper's schedule
model: {context: rfbs}
