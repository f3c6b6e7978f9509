base: nvidia-gpu
description: Jetson Orin NX, 8 or 16 GB
runtimes: [tensorrt, tensorrt-dla]
workspace_mib: 2048
hardware: ["board:nvidia,*p3767-000[01]*"]
