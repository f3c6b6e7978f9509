"""Takes a fine-tuned model part of the way back to the weights that it started from (WiSE-FT, Wortsman et al., 2022).

A short fine-tuning on few images adds noise to the weights as well as what it learns. Going part of the way back
removes more of the first than of the second, unless the start was far worse than the end, as it is after deep cuts.
"""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace

from edgedet.models.checkpoint import Checkpoint
from edgedet.models.network import Network
from edgedet.training.ema import move_towards

logger = logging.getLogger(__name__)

_START_SHARES = (0.25, 0.5)


def best_blend(tuned: Checkpoint, start: Network, judge: Callable[[Checkpoint], float]) -> Checkpoint:
    """The mix that `judge` scores highest, or `tuned` itself. More of `start` is tried only while that helps."""
    best, best_points, best_share = tuned, judge(tuned), 0.0
    for share in _START_SHARES:
        blend = replace(tuned, network=copy.deepcopy(tuned.network))
        move_towards(blend.network, start, share)
        points = judge(blend)
        if points <= best_points:
            break
        best, best_points, best_share = blend, points, share
    if best_share:
        logger.info(f"The weights are more accurate {best_share:.0%} of the way back to the start, and are kept so")
    return best
