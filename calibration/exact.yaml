base: default
description: The default ranges, with SiLU and Mish computed exactly
exact_activations: true
