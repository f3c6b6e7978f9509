description: Ranges that hold the peaks of 95% of 128 training images
images: 128
method: peaks
