base: nvidia-gpu
description: Jetson AGX Thor
workspace_mib: 8192
hardware: ["board:nvidia,tegra264"]
