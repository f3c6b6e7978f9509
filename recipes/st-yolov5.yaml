# edgedet build st-yolov5 --data data.yaml --out runs/st-yolov5
base: yolov5s
description: ST-YOLOv5, for small and distant objects
model: {p2: true, upsample: carafe, cbam: true}
train:
  box_loss: focal-eiou
  augment: {mosaic: 9}
ablation:
  yolov5:
    model: {p2: false, upsample: nearest, cbam: false}
    train: {box_loss: ciou, augment: {mosaic: 4}}
  p2:
    model: {upsample: nearest, cbam: false}
    train: {box_loss: ciou, augment: {mosaic: 4}}
  p2-carafe:
    model: {cbam: false}
    train: {box_loss: ciou, augment: {mosaic: 4}}
  p2-carafe-cbam:
    train: {box_loss: ciou, augment: {mosaic: 4}}
  p2-carafe-cbam-focal:
    train: {augment: {mosaic: 4}}
  st-yolov5: {}
  no-shortcut: {model: {p2_shortcut: false}}
  fitted-anchors: {model: {anchors: kmeans}}
  giou: {train: {box_loss: giou}}
  diou: {train: {box_loss: diou}}
  eiou: {train: {box_loss: eiou}}
  bilinear: {model: {upsample: bilinear}}
  transposed: {model: {upsample: transposed}}
