# edgedet build yolov3-spp --data data.yaml --out runs/yolov3-spp
base: yolov3
description: YOLOv3 with spatial pyramid pooling
model: {spp: true}
weights: yolov3-spp.weights
