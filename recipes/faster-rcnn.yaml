# edgedet build faster-rcnn --data data.yaml --out runs/faster-rcnn
description: The original Faster R-CNN, with VGG16, one stride-16 map and nine anchors
model: {family: faster-rcnn, backbone: vgg16, fpn: false}
weights: vgg16
train:
  imgsz: 512
  lr: 0.0002
  augment: {mosaic: 1}
