# edgedet build st-yolov5n --data data.yaml --out runs/st-yolov5n
base: st-yolov5
description: ST-YOLOv5 at nano width
model: {width: 0.25}
weights: yolov5n.pt
