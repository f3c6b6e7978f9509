base: nvidia-gpu
description: Jetson Orin Nano, 4 or 8 GB
workspace_mib: 1024  # the GPU shares the system's memory
hardware: ["board:nvidia,*p3767-000[345]*"]
