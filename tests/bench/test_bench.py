import json
import re

import pytest

from edgedet.bench.result import Latency
from edgedet.data.synthetic import write_scenes


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr("edgedet.workflows.bench._SECONDS", 0.05)


def test_percentiles_drop_no_outlier():
    assert Latency.of([*range(100), 5050]).model_dump() == {
        "p50": 50,
        "p90": 90,
        "p99": 99,
        "max": 5050,
        "mean": 10000 / 101,
    }


def test_parity_is_against_the_source_model_and_the_page_keeps_text_as_text(cli, bundle, trained, scenes, tmp_path):
    result = cli("bench", bundle, "--data", scenes, "--out", tmp_path / "a", "--json").json
    assert result == json.loads((tmp_path / "a/result.json").read_text())
    source, deployed = (cli("eval", model, "--data", scenes, "--json").json["map"] for model in (trained, bundle))
    assert result["stages"]["source model"]["map"] == pytest.approx(source)
    assert result["stages"]["float graph"]["map"] == pytest.approx(source, abs=0.01)
    assert (len(result["variants"]), result["within_budget"]) == (4, True)
    assert result["variants"][0]["drop"] == pytest.approx(source - deployed)
    timing = result["variants"][0]["latency_ms"]
    assert timing["total"]["mean"] == pytest.approx(
        sum(timing[stage]["mean"] for stage in ("preprocess", "inference", "postprocess"))
    )
    page = (tmp_path / "a/report.html").read_text(encoding="utf-8")
    assert f"{deployed:.1f}" in page and "data:image/jpeg" in page and not re.search("https?:", page)

    other = json.loads(json.dumps(result).replace("disc", "<script>円</script>"))
    other["dataset"]["digest"] = "another"
    (tmp_path / "b.json").write_text(json.dumps(other))
    assert cli("report", tmp_path / "a", tmp_path / "b.json", "--out", tmp_path / "both.html").status == 0
    assert cli("report", tmp_path / "a", "--out", tmp_path / "b.json", "--overwrite").refused("not an output")
    page = (tmp_path / "both.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;円" in page and "<script>" not in page and "scored on different data" in page


def test_on_other_images_the_float_graph_is_the_reference(cli, bundle, tmp_path):
    data = write_scenes(tmp_path / "site", train=2, val=4, height=64, width=96, seed=5)
    assert list(cli("bench", bundle, "--data", data, "--json").json["stages"]) == ["float graph"]


def test_with_no_frames_it_times_generated_ones_and_says_so(cli, bundle):
    outcome = cli("bench", bundle)
    assert outcome.status == 0 and "generated (synthetic)" in outcome.out and "not scored" in outcome.out
