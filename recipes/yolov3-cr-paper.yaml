# edgedet build yolov3-cr-paper --data data.yaml --out runs/yolov3-cr-paper
base: yolov3-cr
description: YOLOv3-CR with the paper's schedule
train:
  epochs: 300
  patience: 300
  batch: 2
  optimizer: sgd
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.005
  augment: {plain_tail: 0}
