# edgedet build yolov4-msrcr --data data.yaml --out runs/yolov4-msrcr
base: yolov4
description: YOLOv4 with a stride-4 level and MSRCR, for dim traffic signs
model: {p2: true, bottom_up: false, anchors: kmeans, enhance: msrcr}
train:
  box_loss: diou
  augment: {mirror: false}  # a mirrored sign can be another sign
ablation:
  yolov4:
    model: {p2: false, bottom_up: true, anchors: default, enhance: none}
    train: {box_loss: ciou}
  msrcr:
    model: {p2: false, bottom_up: true, anchors: default}
    train: {box_loss: ciou}
  no-msrcr: {model: {enhance: none}}
  default-anchors: {model: {anchors: default}}
  bottom-up: {model: {bottom_up: true}}
  yolov4-msrcr: {}
