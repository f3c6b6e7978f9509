description: For each runtime, `peaks` or `mse`, whichever stays nearer the float model
images: 128
method: auto
