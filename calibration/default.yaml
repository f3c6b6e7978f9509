description: Ranges with the least squared error, from 128 training images
images: 128
method: mse
