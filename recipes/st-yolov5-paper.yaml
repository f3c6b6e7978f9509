# edgedet build st-yolov5-paper --data data.yaml --out runs/st-yolov5-paper
base: st-yolov5
description: ST-YOLOv5 with the paper's schedule
train:
  epochs: 200
  patience: 200
  batch: 32
  optimizer: sgd
  lr: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  warmup_epochs: 3
  augment: {plain_tail: 0}
