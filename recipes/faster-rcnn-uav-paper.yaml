# edgedet build faster-rcnn-uav-paper --data data.yaml --out runs/faster-rcnn-uav-paper
base: faster-rcnn-uav
description: The drone Faster R-CNN with the paper's schedule
model: {proposals: 1000}
train:
  imgsz: 1344
  iterations: 1000
  patience: 1000
  batch: 2
  effective_batch: 32
  regions: 512
  optimizer: sgd
  lr: 0.0001
  final_lr: 1
  momentum: 0.9
  weight_decay: 0.0005
  warmup_iterations: 0
  augment: {scale: 0, translate: 0, hue: 0, saturation: 0, brightness: 0}
