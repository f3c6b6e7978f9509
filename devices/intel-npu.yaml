description: The NPU of an Intel Core Ultra
runtimes: [openvino-npu]
precisions: [int8, fp16]
channel_alignment: 16
hardware: ["pci:8086:1200*"]
