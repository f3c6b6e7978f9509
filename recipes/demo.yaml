# edgedet demo
base: yolov5n
description: YOLOv5 nano from scratch, for the demo's synthetic scenes
weights: none
model: {anchors: kmeans}
train:
  imgsz: 192
  epochs: 16
  batch: 16
  lr: 0.004
  class_gain: 0.1
  augment: {scale: 0.2, saturation: 0.2, brightness: 0.2}
prune: {speedup: 1.1, epochs: 6}
max_drop: 3
