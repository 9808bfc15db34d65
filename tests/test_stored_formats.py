"""What format version 1 wrote must open, and give the same answers, in every later release."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from linear_task import train, weights

import zfjax
from zfjax.kernels import device

# No generator of ours makes these inputs, so that they never change.
INDEX = np.arange(900.0)
CLOUDS = [np.sin(np.outer(INDEX[:n], [1.1, 2.3, 3.7])) * [300, 250, depth] for n, depth in ((200, 100), (900, 280))]
IMAGES = [
    np.uint8(127 + 120 * np.sin(np.add.outer(INDEX[:224] / period, INDEX[:224] ** 2 / 4000))) for period in (5, 40)
]


def answers(folder):
    if folder.name == "eggs":
        return zfjax.load_classifier(folder).probabilities(np.stack(IMAGES)[:, ::7, ::7])[:, 0].tolist()
    return zfjax.load_stager(folder).predict(IMAGES if folder.name == "resnet18" else CLOUDS).tolist()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Tiny models of synthetic data. The CNNs have random weights, most of them zero so that they compress."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "format-1.tar.xz", folder)
    return folder


# As format 1's own release gives them with ZFJAX_FLOAT32=1. Those in its archive were rounded to bfloat16 on the way.
ANSWERS = {
    "invariant": [4.8673841, 6.1468267],
    "pointnet": [5.1202985, 8.1185881],
    "resnet18": [6.9992160, 6.9983220],
    "eggs": [0.51183109, 0.51219413],
}


@pytest.mark.skipif(not device.on_cpu(), reason="an accelerator draws other samples of a cloud")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_gives_its_answers_and_again_when_saved_anew(stored, name, monkeypatch, tmp_path):
    monkeypatch.setattr(device, "fast_dtype", lambda: jnp.float32)
    monkeypatch.setattr(device, "fast_int8", lambda: False)
    np.testing.assert_allclose(ours := answers(stored / name), ANSWERS[name], atol=2e-3 * np.ptp(ANSWERS[name]), rtol=0)
    (zfjax.load_classifier if name == "eggs" else zfjax.load_stager)(stored / name).save(tmp_path / name)
    assert answers(tmp_path / name) == ours


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("invariant", "recipe", {"model": "nothing"}),
        ("invariant", "recipe", {"width": 32}),
        ("invariant", "recipe", {"samples": "eight"}),
        ("invariant", "hpf_range", "4 to 10"),
        ("invariant", "trained_on", None),
        ("resnet18", "recipe", {"freeze": "layer1"}),
        ("eggs", "classes", ["one"]),
        ("eggs", "temperature", "hot"),
    ],
)
def test_an_edited_description_gets_one_message(stored, name, key, value, tmp_path):
    description = json.loads((stored / name / "model.json").read_text())
    (tmp_path / description["weights"]).symlink_to(stored / name / description["weights"])
    description[key] = description[key] | value if key == "recipe" else value
    (tmp_path / "model.json").write_text(json.dumps(description))
    with pytest.raises(zfjax.InputError, match="damaged"):
        (zfjax.load_classifier if name == "eggs" else zfjax.load_stager)(tmp_path)


def test_a_model_still_flags_and_gives_intervals(stored):
    stages = zfjax.stage(CLOUDS[0] * 1000, stored / "invariant")
    assert "wrong units" in stages.flag[0] and stages.hpf_low[0] < stages.hpf_high[0]


def test_a_checkpoint_resumes(stored, caplog):
    with caplog.at_level("INFO", "zfjax"):
        np.testing.assert_allclose(weights(train(checkpoints=stored / "checkpoints")), weights(train()), atol=1e-4)
    assert "Resuming at step" in caplog.text


def stored_run(out):
    """The run that `format-1-run.tar.xz` holds, killed half way."""

    def movie(embryo):
        frames = [
            pd.DataFrame(CLOUDS[0][: 60 + 9 * n + embryo] * [1, 1, 1 + n / 4], columns=list("xyz")) for n in range(6)
        ]
        return pd.concat(frame.round(1).assign(frame=n, hpf=5 + n) for n, frame in enumerate(frames))

    settings = {"steps": 80, "width": 1, "points": 16, "samples": 2, "upright": False, "preset": "quick"}
    return zfjax.train({"a": movie(0), "b": movie(1)}, "pointnet", fold=0, out=out, **settings)


def test_an_unfinished_run_resumes(tmp_path, caplog):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "format-1-run.tar.xz", tmp_path)
    (tmp_path / "checkpoints/notes.txt").write_text("mine")
    with caplog.at_level("INFO", "zfjax"):
        resumed = stored_run(tmp_path)
    assert "Resuming at step" in caplog.text and [path.name for path in tmp_path.glob("checkpoints/*")] == ["notes.txt"]
    np.testing.assert_allclose(resumed.predictions.hpf, stored_run(None).predictions.hpf, atol=0.02)
