description: A desktop or server GPU from NVIDIA
runtimes: [tensorrt]
precisions: [int8, fp16]
channel_alignment: 32
workspace_mib: 4096
hardware: ["pci:10de:03*"]
