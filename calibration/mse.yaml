base: default
description: Ranges with the least squared error of rounding and clipping
method: mse
