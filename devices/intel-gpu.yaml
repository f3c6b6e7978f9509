description: An integrated or Arc GPU from Intel
runtimes: [openvino-gpu]
precisions: [int8, fp16, fp32]
channel_alignment: 32
hardware: ["pci:8086:03*"]
