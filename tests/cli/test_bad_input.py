from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored" / "version-1"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("eval {tmp}/no.pt --data {data}", "does not exist"),
        ("eval {tmp}/junk.pt --data {data}", "damaged"),
        ("eval {tmp}/junk.safetensors --data {data}", "damaged"),
        ("eval {tmp}/junk.mp4 --data {data}", "not a model"),
        ("eval {bundle} --data {tmp}/no.yaml", "does not exist"),
        ("eval {bundle} --data {tmp}/junk.yaml", "not UTF-8"),
        ("eval {bundle} --data {tmp}/junk.pt", "not a dataset"),
        ("eval {bundle} --data {pets}", "differ from the model's"),
        ("eval {bundle} --data {data} --classes disk", "did you mean 'disc'"),
        ("eval {bundle} --data {data} --split test", "no test images"),
        ("eval {bundle} --data {data} --imgsz 320", "fixed at export"),
        ("export {model} --data {pets} --out {tmp}/out", "differ from the model's"),
        ("export {model} --target cpus --out {tmp}/out", "did you mean 'cpu'"),
        ("export {model} --out {tmp}/junk.pt/out", "junk.pt"),
        ("predict {bundle} {tmp}/junk.mp4 --out {tmp}/out", "not a video"),
        ("predict {tmp} {data} --out {tmp}/out", "not a bundle"),
        ("predict {tmp}/junk.mp4 {bundle} --out {tmp}/out", "give the model first"),
        ("export {data} --out {tmp}/out", "an ONNX file"),
        ("export {tmp}/junk.pt --precision int8 --out {tmp}/out", "INT8 needs images"),
        ("export {tmp}/junk.pt --imgsz 1280x720 --out {tmp}/out", "the height comes first, 736x1280"),
        ("train demo --data {data} --imgsz 100 --out {tmp}/out", "try 128"),
        ("watch {bundle} {data}", "give it as --config"),
        ("bench {bundle} --source {tmp}/no.mp4 --out {tmp}/out", "does not exist"),
        ("report {tmp}/junk.pt --out {tmp}/out", "not UTF-8"),
        ("train yolov5n --data {data} --set train.epoch=1 --out {tmp}/out", "did you mean 'train.epochs'"),
        ("train yolov5n --data {data} --weights {tmp}/no.pt --out {tmp}/out", "--weights none"),
        ("train best.pt --data {data} --out {tmp}/out", "--weights best.pt"),
        ("train demo --data {data} --device abacus --out {tmp}/out", "cannot use --device abacus"),
        ("build yolov5n --data {data} --weights {tmp}/junk.pt --out {tmp}/built", "damaged"),
        ("prune {model} --data {data} --speedup 0.5 --out {tmp}/out", "greater than 1"),
    ],
)
def test_one_line_status_2_and_no_output(cli, bundle, trained, scenes, tmp_path, command, words):
    for suffix in ("pt", "safetensors", "yaml", "mp4"):
        (tmp_path / f"junk.{suffix}").write_bytes(bytes(range(255, 0, -1)))
    pets = tmp_path / "pets.yaml"
    pets.write_text(scenes.read_text().replace("disc", "dog") + f"path: {scenes.parent}\n")
    arguments = [
        part.format(tmp=tmp_path, data=scenes, bundle=bundle, model=trained, pets=pets) for part in command.split()
    ]
    outcome = cli(*arguments)
    assert outcome.refused(words), outcome
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@127.0.0.1/live",
        "rtsp://admin:hunter2/#?@127.0.0.1/live",
        "rtsp://127.0.0.1/live?user=admin&pwd=hunter2",
        "https://127.0.0.1/hooks/hunter2",
        "admin:hunter2@127.0.0.1",
    ],
)
@pytest.mark.parametrize(
    "command",
    [
        "{url}",
        "recipes {url}",
        "data check {url}",
        "eval {url} --data {data}",
        "eval {bundle} --data {url}",
        "eval {bundle} --data {data} --tile {url}",
        "eval {bundle} --data {data} --split {url}",
        "eval {bundle} --data {data} --classes {url}",
        "predict {bundle} {url}",
        "predict {bundle} {image} --backend={url}",
        "predict {bundle} {image} --out {url}",
        "train {url} --data {data} --out out",
        "train demo --data {data} --out out --set train.lr={url}",
        "report {url}",
    ],
)
def test_a_secret_in_the_wrong_argument_is_not_repeated(cli, tmp_path, monkeypatch, command, url):
    monkeypatch.chdir(tmp_path)
    data = STORED / "synthetic-scenes"
    places = {"url": url, "bundle": STORED / "bundle", "data": data, "image": min(data.glob("images/val/*"))}
    outcome = cli(*(part.format(**places) for part in command.split()))
    assert outcome.status == 2 and "hunter2" not in outcome.out + outcome.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "predict {hidden} {scenes}",
        "predict {bundle} {hidden}.jpg",
        "eval {hidden}.safetensors --data {scenes}",
        "eval {bundle} --data {hidden}",
        "export {hidden}.onnx --data {scenes}",
        "train {hidden}.yaml --data {scenes}",
        "train demo --data {scenes} --weights {hidden}.pt",
        "report {hidden}.json",
    ],
)
def test_a_path_that_cannot_be_looked_up_is_not_called_missing(cli, bundle, scenes, tmp_path, command):
    """A loop of links stands in for a folder with no permission, which would not stop root."""
    (tmp_path / "loop").symlink_to("loop")
    arguments = command.format(hidden=tmp_path / "loop" / "mine", bundle=bundle, scenes=scenes).split()
    out = tmp_path / ("page.html" if command.startswith("report") else "out")
    assert cli(*arguments, "--out", out).refused("symbolic links")
