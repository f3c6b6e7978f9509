base: default
description: Ranges that hold the peaks of 95% of the images
method: peaks
