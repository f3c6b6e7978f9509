base: nvidia-gpu
description: Jetson AGX Orin, 32 or 64 GB
runtimes: [tensorrt, tensorrt-dla]
hardware: ["board:nvidia,*p3701*"]
