"""What format version 1 wrote must open, and give the same answers, in every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from linear_task import train, weights

import zfjax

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


@pytest.mark.parametrize("name", ["invariant", "pointnet", "resnet18", "eggs"])
def test_a_model_gives_its_answers(stored, name):
    wanted = json.loads((stored / "answers.json").read_text())[name]
    np.testing.assert_allclose(answers(stored / name), wanted, atol=0.15 * np.ptp(wanted))


def test_a_model_still_flags_and_gives_intervals(stored):
    stages = zfjax.stage(CLOUDS[0] * 1000, stored / "invariant")
    assert "wrong units" in stages.flag[0] and stages.hpf_low[0] < stages.hpf_high[0]


def test_a_checkpoint_resumes(stored, caplog):
    with caplog.at_level("INFO", "zfjax"):
        np.testing.assert_allclose(weights(train(checkpoints=stored / "checkpoints")), weights(train()), atol=1e-4)
    assert "Resuming at step" in caplog.text
