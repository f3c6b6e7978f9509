# edgedet build yolov3-cr --data data.yaml --out runs/yolov3-cr
base: yolov3
description: YOLOv3 with RFB_CSP and fitted anchors, for workwear and safety equipment
model: {context: rfb, context_csp: true, anchors: kmeans}
ablation:
  yolov3: {model: {context: none, context_csp: false, anchors: default}}
  anchors: {model: {context: none, context_csp: false}}
  rfb: {model: {context: rfb, context_csp: false, anchors: default}}
  rfbs: {model: {context: rfbs, context_csp: false, anchors: default}}
  rfb-csp: {model: {context: rfb, anchors: default}}
  rfbs-csp: {model: {context: rfbs, anchors: default}}
  rfbs-csp-anchors: {model: {context: rfbs}}
