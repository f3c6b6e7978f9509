"""Takes one source's detections through its filters, its tracker and its rules."""

import statistics
import time
from collections import Counter, deque
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from edgedet.camera.analytics.results import Result, whereabouts
from edgedet.camera.analytics.rules import Event, LineRule, Observation, RuleState, rule_state
from edgedet.camera.analytics.scene import Scene, anchor_points, contains
from edgedet.camera.analytics.tracking import Tracker
from edgedet.camera.config import Config
from edgedet.camera.sources.base import Frame
from edgedet.core import boxes
from edgedet.core.detections import Detections

_OUTAGE_SECONDS = 0.5  # a frame that is this much later than one lost frame would make it follows an outage
_LONGEST_FIRST_INTERVAL = 1.0
_COUNT_HOLD_SECONDS = 1.0  # an object that flickers is counted through its lapses
_BLUR_HOLD_SECONDS = 1.0  # and blurred through them
_FIRST_COUNT_HOLD_SECONDS = 0.15  # a box that was seen only once is probably a false alarm, so it is counted briefly
_SAME_PLACE = 0.8  # the IoU at which a new box to blur replaces an old one


class WatchClock:
    """Counts seconds of watching. Time in which a source sent no frames is left out, as nobody knows what happened."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last: tuple[int, float] | None = None
        self._intervals: deque[float] = deque(maxlen=5)  # between decoded frames

    def advance(self, index: int, seconds: float) -> float:
        """Go on to a frame, and give the seconds watched since the last. Frames that were not detected still count."""
        last_index, last_seconds = self._last or (index, seconds)
        frames, elapsed = max(1, index - last_index), seconds - last_seconds
        usual = (
            statistics.median(self._intervals) if self._intervals else min(elapsed / frames, _LONGEST_FIRST_INTERVAL)
        )
        if self._last:
            self._intervals.append(elapsed / frames)
        self._last = index, seconds
        watched = frames * usual if elapsed > (frames + 1) * usual + _OUTAGE_SECONDS else elapsed
        self.seconds += watched
        return watched


class _Sighting(NamedTuple):
    clock: float
    class_name: str
    zones: list[str]
    is_first: bool  # of its track, within the hold


class Analyzer:
    """Keeps its tracks and what has fired when `configure` gives it new settings, so that no alarm repeats."""

    def __init__(self, config: Config, scene: Scene) -> None:
        self._clock = WatchClock()
        self._tracker = Tracker()
        self._rules: dict[str, RuleState] = {}
        self._sightings: dict[int, _Sighting] = {}
        self._private = np.empty((0, 5))  # boxes to blur, as fractions, each with when it was first missed
        self._whereabouts: Mapping[str, Any] = {}
        self.configure(config, scene)

    def configure(self, config: Config, scene: Scene) -> list[Event]:
        """Gives the events that end the stays of rules that are gone."""
        self._scene = scene
        self._is_tracking = bool(config.track or config.rules or config.counted_zones)
        self._tracker.forget, self._tracker.forget_parked = config.forget, config.forget_parked
        earlier = self._rules
        self._rules = {rule.name: rule_state(rule, scene, earlier.get(rule.name)) for rule in scene.rules}
        self._sightings.clear()
        gone = [state for name, state in earlier.items() if self._rules.get(name) is not state]
        return [event for state in gone for event in state.finish(self._whereabouts)]

    @property
    def totals(self) -> dict[str, dict[str, int]]:
        """Crossings by rule and direction."""
        return {name: dict(state.totals) for name, state in self._rules.items() if isinstance(state, LineRule)}

    def restore_totals(self, totals: Mapping[str, Mapping[str, int]]) -> None:
        for name, state in self._rules.items():
            if isinstance(state, LineRule):
                state.totals.update(totals.get(name, {}))

    def analyze(self, frame: Frame, unfiltered: Detections) -> Result:
        shape, age = frame.image.shape, time.monotonic() - frame.captured
        captured = datetime.now(timezone.utc) - timedelta(seconds=age)
        watched = self._clock.advance(frame.index, frame.seconds)
        found = self._scene.filter(unfiltered, shape)
        numbers, events, counts = None, [], {}
        if self._is_tracking:
            self._whereabouts = whereabouts(
                frame.source.name, frame.index, time=captured, seconds=frame.seconds, shape=shape
            )
            tracks = self._tracker.update(found, shape, seconds=frame.seconds, watched=watched)
            seen = Observation(found, tracks, shape=shape, clock=self._clock.seconds, whereabouts=self._whereabouts)
            numbers, counts = tracks.numbers, self._count(seen)
            events = [event for state in self._rules.values() for event in state.update(seen)]
            events += self.finish() if frame.is_last else []
        return Result(
            source=frame.source.name,
            live=frame.source.live,
            frame=frame.index,
            time=captured,
            seconds=frame.seconds,
            age=age,
            image=frame.image,
            detections=found,
            tracks=numbers,
            events=events,
            counts=counts,
            totals=self.totals,
            scene=self._scene,
            unfiltered=unfiltered,
            private_boxes=self._private_boxes(unfiltered, shape),
            packets=frame.packets,
            is_last=frame.is_last,
        )

    def attention(self, frame: Frame) -> np.ndarray:
        """(N, 4) boxes, as fractions of the frame, that need the frame after this one even if it has not changed."""
        if not self._is_tracking:
            return np.empty((0, 4))
        due = [box for state in self._rules.values() for box in state.attention()]
        return np.vstack([self._tracker.attention(frame.change.boxes), *due])

    def finish(self) -> list[Event]:
        """The events that end the stays that are still open."""
        return [event for state in self._rules.values() for event in state.finish(self._whereabouts)]

    def _count(self, seen: Observation) -> dict[str | None, dict[str, int]]:
        """The objects in the frame and in each zone, by class. An object with two boxes counts as its better one."""
        inside = {
            zone: contains(corners, anchor_points(seen.found.xyxy, seen.shape, self._scene.zone_anchor(zone)))
            for zone, corners in self._scene.zones.items()
        }
        earlier = self._sightings
        self._sightings = {
            track: sighting
            for track, sighting in earlier.items()
            if seen.clock - sighting.clock < _COUNT_HOLD_SECONDS and track in seen.tracks.alive
        }
        for row, name in reversed(list(enumerate(seen.found.names))):
            zones = [zone for zone, is_inside in inside.items() if is_inside[row]]
            track = seen.tracks.numbers[row]
            self._sightings[track] = _Sighting(seen.clock, name, zones, is_first=track not in earlier)
        counts: dict[str | None, Counter[str]] = {zone: Counter() for zone in (None, *inside)}
        for sighting in self._sightings.values():
            if sighting.is_first and seen.clock > sighting.clock + _FIRST_COUNT_HOLD_SECONDS:
                continue
            for zone in (None, *sighting.zones):
                counts[zone][sighting.class_name] += 1
        return {zone: dict(by_class) for zone, by_class in counts.items()}

    def _private_boxes(self, unfiltered: Detections, shape: tuple[int, ...]) -> np.ndarray:
        if not self._scene.blurred.any():
            return np.empty((0, 4))
        now = self._clock.seconds
        fresh = self._scene.boxes_to_blur(unfiltered) / np.tile(shape[1::-1], 2)
        # The hold runs from the first frame that misses a box, as an idle camera's frames are a second apart.
        held = self._private
        held[np.isinf(held[:, 4]), 4] = now
        is_replaced = (boxes.iou(held[:, :4], fresh) > _SAME_PLACE).any(axis=1)
        held = held[~is_replaced & (now - held[:, 4] <= _BLUR_HOLD_SECONDS)]
        self._private = np.vstack([np.column_stack([fresh, np.full(len(fresh), np.inf)]), held])
        return self._private[:, :4].copy()
