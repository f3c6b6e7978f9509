base: default
description: Ranges that clip the rarest values
method: percentile
percentile: 99.999
