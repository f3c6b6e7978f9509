base: default
description: Ranges that clip nothing seen in calibration
method: minmax
