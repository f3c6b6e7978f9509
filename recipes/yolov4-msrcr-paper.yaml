# edgedet build yolov4-msrcr-paper --data data.yaml --out runs/yolov4-msrcr-paper
base: yolov4-msrcr
description: The traffic-sign YOLOv4 with the paper's schedule
train:
  iterations: 2000
  patience: 2000
  batch: 8
  effective_batch: 64
  optimizer: sgd
  lr: 0.001
  final_lr: 1
  momentum: 0.9
  weight_decay: 0.0005
  warmup_iterations: 1000
  augment: {plain_tail: 0}
