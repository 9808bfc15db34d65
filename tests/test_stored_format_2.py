"""What format version 2 wrote must open, and give the same answers, in every later release."""

import json
import shutil
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest
from test_stored_formats import CLOUDS, IMAGES, stored_run

import zfjax
from zfjax.kernels import device
from zfjax.models.frozen import backbone_weights


class Radii(nn.Module):
    @nn.compact
    def __call__(self, points):
        radius = jnp.linalg.norm(points, axis=-1)
        return nn.Dense(1)(jnp.stack([radius.mean(1), radius.std(1)], 1))


OWN = zfjax.Model(Radii(), takes="clouds")
STAGERS = {"invariant": CLOUDS, "pointnet": CLOUDS, "own": CLOUDS, "atlas": IMAGES}


def answers(folder):
    """A stager's estimates and intervals, or a classifier's probabilities and strangeness."""
    if folder.name not in STAGERS:
        probabilities, strangeness = zfjax.load_classifier(folder).judge(IMAGES)
        return [*probabilities[:, 0].tolist(), *strangeness.tolist()]
    stager = zfjax.load_stager(folder, OWN if folder.name == "own" else None)
    stages = zfjax.stage(STAGERS[folder.name], stager, reading=zfjax.Reading(stills=True))
    return stages[["hpf", "hpf_low", "hpf_high"]].to_numpy().ravel().tolist()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Tiny models of synthetic data, their answers in float32, and a run that was killed half way."""
    shutil.unpack_archive(
        Path(__file__).parent / "fixtures" / "format-2.tar.xz", folder := tmp_path_factory.mktemp("2")
    )
    return folder


@pytest.mark.skipif(not device.on_cpu(), reason="an accelerator draws other samples of a cloud")
@pytest.mark.parametrize("name", [*STAGERS, "features", "one-pass"])
def test_a_model_gives_its_answers(stored, name, monkeypatch, request):
    monkeypatch.setattr(device, "fast_int8", lambda: False)  # as when the answers were stored
    if from_hub := name in ("atlas", "features"):  # their backbones run in the device's fast floating format
        request.getfixturevalue("hub_resnet")
        monkeypatch.setattr(f"zfjax.models.{name}.backbone_weights", backbone_weights.__wrapped__)
    else:
        monkeypatch.setattr(device, "fast_dtype", lambda: jnp.float32)
    wanted = json.loads((stored / "answers.json").read_text())[name]
    assert np.ptp(wanted[:2] if name not in STAGERS else wanted[::3]) > 1e-3
    np.testing.assert_allclose(answers(stored / name), wanted, rtol=0.03 if from_hub else 1e-3, atol=0.01 * from_hub)


def test_an_unfinished_run_resumes(stored, caplog):
    with caplog.at_level("INFO", "zfjax"):
        resumed = stored_run(stored / "run")
    assert "Resuming at step" in caplog.text
    np.testing.assert_allclose(resumed.predictions.hpf, stored_run(None).predictions.hpf, atol=0.02)
