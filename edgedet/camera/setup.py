"""Makes and checks everything that a config describes, for the first start or for a reload."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from edgedet.camera.analytics.checks import check_rules
from edgedet.camera.analytics.scene import Scene
from edgedet.camera.config import Camera, Config
from edgedet.camera.config_values import OTHER_CLASSES
from edgedet.camera.model import Model, ModelLike, open_detector
from edgedet.camera.sinks.outputs import check_outputs
from edgedet.camera.sources.base import Source
from edgedet.camera.sources.messages import Tuning
from edgedet.camera.sources.opening import open_sources
from edgedet.core.errors import EdgedetError, parameter, unknown_name
from edgedet.core.redaction import redact, secrets_in
from edgedet.runtime.detector import Detector


@dataclass(frozen=True)
class Setup:
    config: Config
    model: Model
    scenes: dict[Source, Scene]  # in the order of the config's cameras
    tunings: dict[Source, Tuning]


def prepare(model: ModelLike, config: Config, running: Sequence[Source] = ()) -> Setup:
    """Nothing is started, and the `running` sources, which it may use again, are not touched."""
    if not config.cameras:
        raise EdgedetError("there is nothing to watch: give a source, or `cameras` in the config")
    check_outputs(config)
    try:
        detector = open_detector(model, config)
    except EdgedetError as error:  # a camera's URL may have been given as the bundle
        raise EdgedetError(redact(str(error), secrets_in(str(model)))) from None
    with ExitStack() as on_failure:
        is_borrowed = detector is model
        if not is_borrowed:
            on_failure.callback(detector.close)
        sources = open_sources(config.cameras, running)
        if config.dry_run and any(source.live for source in sources):
            raise EdgedetError("a dry run plays a recording: give a video file as the source")
        stored_scores = detector.bundle.stored_thresholds() if config.thresholds else detector.thresholds
        model_scores = {OTHER_CLASSES: detector.score, **stored_scores}
        cameras = dict(zip(sources, config.cameras, strict=True))
        scenes = {
            source: Scene(config, camera, class_names=detector.class_names, model_scores=model_scores)
            for source, camera in cameras.items()
        }
        check_rules(config, {source.name: scene for source, scene in scenes.items()})
        tunings = {
            source: _tuning(config, camera, scene=scenes[source], live=source.live, detector=detector)
            for source, camera in cameras.items()
        }
        lowest_scores = [scene.lowest_score for scene in scenes.values()]
        lowest_scores += [config.collect.scores[0]] if config.collect else []
        running_model = Model(
            detector, is_borrowed=is_borrowed, score=min(lowest_scores), workers=config.workers, sources=sources
        )
        on_failure.pop_all()
    return Setup(config, model=running_model, scenes=scenes, tunings=tunings)


def with_sources(config: Config, given: Sequence[Camera]) -> Config:
    """The config with the `given` sources as its cameras. One that is a camera's own source keeps its settings.

    Any other is refused if a camera has its own blurring, as it may be that camera's recording or another address.
    """
    has_own_blur = any(camera.blur.classes or camera.blur.areas for camera in config.cameras)
    cameras = []
    for camera in given:
        is_bare = camera.model_fields_set == {"source"}
        entries = [entry for entry in config.cameras if is_bare and entry.source == camera.source]
        if has_own_blur and not entries and "blur" not in camera.model_fields_set:
            raise EdgedetError(
                "a camera in the config has its own `blur`, which another source would lack: "
                "give the source as the config writes it, add it to `cameras`, or move `blur` to the top level"
            )
        cameras += entries or [camera]
    return config.model_copy(update={"cameras": cameras})


def with_recordings(config: Config, recordings: Sequence[Camera], camera_name: str | None) -> Config:
    """For a dry run: each recording plays as the named camera would see it, or else as each camera in turn.

    Every camera's settings would be checked together, so a rule that only others have is left out, and is no error.
    """
    cameras = config.cameras
    if camera_name is not None:
        cameras = [camera for camera in config.cameras if camera.name == camera_name]
        if not cameras:
            names = [camera.name for camera in config.cameras if camera.name]
            if not names:
                raise EdgedetError(f"no camera in the config has a `name`: add one, or remove {parameter('camera')}")
            raise unknown_name("camera", camera_name, names)
    if not cameras:
        return config.model_copy(update={"cameras": list(recordings)})
    players = []
    for recording in recordings:
        for camera in cameras:
            name = camera.name if len(recordings) == 1 or not camera.name else f"{camera.name}: {recording.source}"
            players.append(camera.model_copy(update={"source": recording.source, "name": name}))
    others = [camera for camera in config.cameras if camera not in cameras]
    absent_zones = {zone for camera in others for zone in camera.zones} - set(config.zones) - set(cameras[0].zones)
    absent_lines = {line for camera in others for line in camera.lines} - set(config.lines) - set(cameras[0].lines)
    return config.model_copy(
        update={
            "cameras": players,
            "rules": [rule for rule in config.rules if rule.zone not in absent_zones and rule.line not in absent_lines],
            "counted_zones": [zone for zone in config.counted_zones if zone not in absent_zones],
        }
    )


def _tuning(config: Config, camera: Camera, scene: Scene, live: bool, detector: Detector) -> Tuning:
    gating = next(choice for choice in (camera.gating, config.gating, live) if choice is not None)
    return Tuning(
        rotate=camera.rotate,
        max_fps=camera.max_fps,
        gating=gating,
        by_region=bool(detector.tile),
        masks=() if scene.blurred.any() else tuple(scene.masks),  # a face in a mask must still be found, to be blurred
        keep_packets=config.clips is not None and not scene.blurs and not camera.rotate,
        pixel_range=detector.bundle.manifest.contract.input.pixel_range,
    )
