description: Raspberry Pi 5 with a 64-bit system
runtimes: [onnxruntime, openvino]
precisions: [int8, fp32]
channel_alignment: 16
hardware: ["board:raspberrypi,5-*"]
