"""The Python interface to watching cameras."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from edgedet.camera import systemd
from edgedet.camera.analytics.analyzer import Analyzer
from edgedet.camera.analytics.results import Result
from edgedet.camera.analytics.rules import Event
from edgedet.camera.config import Config, ConfigLike, load_config
from edgedet.camera.model import ModelLike
from edgedet.camera.scheduler import Scheduler
from edgedet.camera.setup import Setup, prepare, with_recordings, with_sources
from edgedet.camera.sinks.outputs import OutputPlan, Outputs
from edgedet.camera.sources.base import Frame, Source
from edgedet.core.detections import Detections
from edgedet.core.errors import EdgedetError, counted, first_line, parameter

logger = logging.getLogger(__name__)

SourceLike = str | int | os.PathLike[str] | Mapping[str, Any]
_PULSE_SECONDS = 0.5
_STALLED_SECONDS = 60


class Watcher:
    """Runs a bundle, or a `Detector`, on cameras and video files, applies the rules and feeds the outputs.

    >>> with Watcher("bundle", ["rtsp://camera/stream"], "fuel-station.yaml", score=0.4) as watcher:
    ...     for result in watcher:
    ...         print(result.source, len(result.detections), result.events)

    `config` is a YAML file or a mapping. `sources` replace its cameras, and `settings` its other keys. A camera's
    own source keeps that camera's settings.
    With `dry_run=True`, the sources are recordings that play as its cameras, or as the one named `camera`.
    """

    def __init__(
        self,
        bundle: ModelLike,
        sources: SourceLike | Iterable[SourceLike] = (),
        config: ConfigLike = None,
        *,
        camera: str | None = None,
        **settings: Any,
    ) -> None:
        is_one_source = isinstance(sources, str | os.PathLike | Mapping) or not isinstance(sources, Iterable)
        cameras = [sources] if is_one_source else list(sources)  # type: ignore[arg-type]
        self._bundle = bundle
        self._load_config = partial(_load_config, config, settings, sources=cameras, camera=camera)
        self._objects: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._analyzers: dict[Source, Analyzer] = {}
        self._began = self._pulsed = time.monotonic()
        self._used = self._reload_wanted = False
        self._reloads = 0
        self._reload_problem: str | None = None
        self._reloading: Future[tuple[Setup, OutputPlan]] | None = None
        self._switching = False
        self._closing = threading.RLock()  # an abandoned loop closes the watcher whenever it is collected
        with ExitStack() as stack:
            self._setup = setup = prepare(bundle, self._load_config())
            self._scheduler = Scheduler(setup.model, list(setup.scenes), lambda: self._outputs.is_full())
            stack.callback(self._scheduler.close)
            self._outputs = Outputs(setup.config, setup.scenes, self.status)
            stack.pop_all()
        self._closers = ExitStack()
        self._closers.enter_context(closing(self._outputs))
        self._closers.callback(self._end_stays)
        self._closers.enter_context(closing(self._scheduler))
        self._closers.callback(self._abandon_reload)
        self._tune(setup)
        self._use(setup)
        self._outputs.start()

    @property
    def is_dry_run(self) -> bool:
        return self._setup.config.dry_run

    def __iter__(self) -> Iterator[Result]:
        """Each detected frame, until every source has ended or `stop` is called.

        A file that could not be read whole, or whose results could not be written, raises an error at the end.
        """
        if self._used:
            raise EdgedetError("this watcher has already run: make a new one")
        self._used, self._began = True, time.monotonic()
        with self:
            systemd.notify("READY=1")
            for detected in self._scheduler.results():
                self._pulse()
                if detected:
                    yield self._handle(*detected)
                self._advance_reload()
            while self._outputs.is_busy() and not self._scheduler.stopping:
                self._pulse()
                time.sleep(0.01)
            systemd.notify("STOPPING=1")
        problems = [source.problem for source in self._setup.scenes if source.problem and not source.live]
        problems += self._outputs.losses()
        if problems:
            raise EdgedetError("; ".join(problems))

    def run(self) -> dict[str, Any]:
        """Watch for the outputs' sake alone, and give the final `status`."""
        for _ in self:
            pass
        return self.status()

    def stop(self) -> None:
        """End the loop. Any thread or a signal handler may call this."""
        self._scheduler.stopping = True

    def reload(self) -> None:
        """Read the config and the bundle again, in the background. Any thread or a signal handler may call this.

        Watching goes on meanwhile, and goes on as before if they are refused: `status` has the outcome.
        """
        self._reload_wanted = True

    def status(self) -> dict[str, Any]:
        """Counts so far, and how each source and output is doing."""
        setup, analyzers = self._setup, dict(self._analyzers)
        sources, outputs = [source.status() for source in setup.scenes], self._outputs.status()
        crossings = {source.name: analyzer.totals for source, analyzer in analyzers.items()}
        return {
            "health": self._health(sources, outputs),
            "runner": f"{self.backend}-{self.precision}",
            "model": setup.model.describe(),
            "reloads": self._reloads,
            "reload_problem": self._reload_problem,
            "seconds": round(time.monotonic() - self._began, 3),
            "frames": sum(source["detected"] for source in sources),
            "objects": dict(self._objects),
            "events": dict(self._events),
            "crossings": {name: totals for name, totals in crossings.items() if totals},
            "sources": sources,
            "outputs": outputs,
        }

    def close(self) -> None:
        """Stop the cameras, then flush and close the outputs."""
        self._used = True
        with self._closing:
            self._closers.close()

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle(self, frame: Frame, found: Detections) -> Result:
        analyzer = self._analyzers[frame.source]
        result = analyzer.analyze(frame, found)
        self._outputs.put(result)
        self._events.update(event["rule"] for event in result.events)
        self._objects.update(result.detections.names)
        frame.source.frame_done(analyzer.attention(frame) if frame.source.tuning.gating else None)
        return result

    def _store(self, events: Sequence[Event], live: bool) -> None:
        """For events that come with no frame."""
        self._outputs.store(events, live)
        self._events.update(event["rule"] for event in events)

    def _end_stays(self) -> None:
        for source, analyzer in self._analyzers.items():
            self._store(analyzer.finish(), source.live)

    def _health(self, sources: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> str:
        if self._scheduler.stopping:
            return "stopped"
        cameras_online = [source["online"] for source in sources if source["live"]]
        is_stalled = time.monotonic() - self._pulsed > _STALLED_SECONDS
        if is_stalled or (cameras_online and not any(source["online"] for source in sources)):
            return "down"
        has_problem = self._reload_problem or any(part["problem"] for part in sources + outputs)
        return "ok" if all(cameras_online) and not has_problem else "degraded"

    def _pulse(self) -> None:
        now = time.monotonic()
        if now - self._pulsed > _PULSE_SECONDS:
            self._pulsed = now
            systemd.notify("WATCHDOG=1")

    @staticmethod
    def _tune(setup: Setup) -> None:
        for source, tuning in setup.tunings.items():
            source.tuning = tuning

    def _use(self, setup: Setup) -> None:
        """Judge frames by these settings from now on. A live camera that keeps its name keeps its tracks and alarms."""
        earlier = dict(self._analyzers)
        by_name = {source.name: source for source in earlier if source.live}
        analyzers = {}
        for source, scene in setup.scenes.items():
            analyzer = earlier.pop(by_name.get(source.name, source) if source.live else source, None)
            if analyzer:
                self._store(analyzer.configure(setup.config, scene), source.live)
            else:
                analyzer = Analyzer(setup.config, scene)
                analyzer.restore_totals(self._outputs.stored_totals(source.name) if source.live else {})
            analyzers[source] = analyzer
        for source, analyzer in earlier.items():
            self._store(analyzer.finish(), source.live)
        self._setup, self._analyzers = setup, analyzers
        detector = setup.model.detectors[0]
        self.class_names, self.backend, self.precision = detector.class_names, detector.backend, detector.precision

    def _advance_reload(self) -> None:
        """Between frames: start to prepare a reload that was asked for, or switch to one that is ready."""
        if self._reloading and self._reloading.done():
            finished, self._reloading = self._reloading, None
            if error := finished.exception():
                self._reload_problem = str(error) if isinstance(error, EdgedetError) else first_line(error)
                logger.warning(f"The reload is refused, and the earlier settings run on: {self._reload_problem}")
                return
            setup, plan = finished.result()
            self._switching = True
            self._tune(setup)
            self._scheduler.switch(setup.model, list(setup.scenes), partial(self._finish_reload, setup, plan))
        elif self._reload_wanted and not (self._reloading or self._switching):
            self._reload_wanted = False
            executor = ThreadPoolExecutor(1, thread_name_prefix="edgedet-reload")
            self._reloading = executor.submit(self._prepare_reload)
            executor.shutdown(wait=False)

    def _prepare_reload(self) -> tuple[Setup, OutputPlan]:
        setup = prepare(self._bundle, self._load_config(), running=list(self._setup.scenes))
        try:
            return setup, self._outputs.plan(setup.config, setup.scenes)
        except BaseException:
            setup.model.close()
            raise

    def _finish_reload(self, setup: Setup, plan: OutputPlan) -> None:
        self._use(setup)
        self._outputs.switch(plan)
        self._switching, self._reload_problem = False, None
        self._reloads += 1
        logger.info(f"Reloaded: {setup.model.describe()['name']} on {counted(len(setup.scenes), 'source')}")

    def _abandon_reload(self) -> None:
        if self._reloading and not self._reloading.exception():  # this waits for it
            self._reloading.result()[0].model.close()


def _load_config(config: ConfigLike, settings: Mapping[str, Any], sources: list[Any], camera: str | None) -> Config:
    loaded = load_config(config, settings)
    if camera is not None and not loaded.dry_run:
        raise EdgedetError(f"{parameter('camera')} is for a dry run: add {parameter('dry_run', True)}, or remove it")
    if not sources:
        return loaded
    given = load_config(None, {"cameras": sources}).cameras
    return with_recordings(loaded, given, camera) if loaded.dry_run else with_sources(loaded, given)
