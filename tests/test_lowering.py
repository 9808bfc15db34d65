"""Every model's training step and prediction, traced and lowered for accelerators on any machine."""

import re
from dataclasses import replace

import jax
import numpy as np
import pytest

from benchmarks.networks import Case, accelerator_steps, paper_folds, paper_task
from zfjax import InputError
from zfjax.eggs.classifier import cutting_for
from zfjax.models import finding
from zfjax.models.one_pass import CropsAndScenes, EggAndScenes
from zfjax.simulation.egg_scenes import draw_scenes
from zfjax.training.model_task import model_task, pretrained_variables
from zfjax.training.task import Shared

BUILT_IN = [(name, role) for role in ("stager", "classifier") for name in finding.built_in_names(role)]


def lowered(function, arguments, platform):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize("name", ["pointnet", "resnet18"])
def test_the_papers_step_lowers_for_a_hopper_gpu(name, as_accelerator):
    model, _, task, shared = paper_task(Case(name, 2), 4)
    steps = accelerator_steps(task, shared, paper_folds(model, 4, 2), 2)
    as_accelerator(9, bfloat16=True)
    program = lowered(*steps, "cuda")
    # Each of the three poolings has a kernel that searches and one that takes the gradient back.
    assert "bf16" in program and len(re.findall(r"custom_call @mosaic_gpu", program)) == 6 * (name == "pointnet")


def examples_for(model, rng):
    if model.takes == "clouds":
        return [rng.normal(size=(60, 3)).astype(np.float32) for _ in range(4)]
    side, colour = cutting_for(model) if model.classes else (model.pipeline.picture_px(False), False)
    return list(rng.integers(0, 256, (4, side, side, *[3] * colour), np.uint8))


@pytest.mark.parametrize(("name", "role"), BUILT_IN)
def test_every_model_lowers_for_a_tpu_with_no_host_callback(name, role, rng, as_accelerator):
    model = replace(finding.built_in(name, role), classes=2 * (role == "classifier"))
    from_scratch = {"weights": "none", "image_px": 32} if "freeze" in model.values else {}
    model = model.configured("full" if "full" in model.presets else None, **from_scratch)
    try:
        pretrained = pretrained_variables(model)
    except InputError:
        pytest.skip("the Hugging Face Hub cannot be reached")
    examples, targets = examples_for(model, rng), np.arange(4) // 2 if model.classes else np.arange(4.0)
    taught = examples
    if isinstance(model.pipeline, CropsAndScenes):
        taught = [EggAndScenes(crop, *draw_scenes(0, 1)) for crop in examples]
    encoded = model.pipeline.encode(taught, targets, pretrained)
    shared = Shared((encoded.by_row, targets[encoded.example]), pretrained["backbone"])
    task = model_task(model, shared, lambda _: pretrained["module"], 100, 10)
    folds = [replace(fold, train=np.arange(len(encoded.example))) for fold in paper_folds(model, 4, 2)]
    steps, arguments = accelerator_steps(task, shared, folds, 2)
    variables = (arguments[0] if task.convolutional else arguments[0][0]).variables
    variables = variables._replace(state=variables.state | {"frozen": pretrained["backbone"]})

    as_accelerator(bfloat16=True)
    prediction = model.pipeline.apply, (variables, jax.random.key(0), examples[0][None])
    for program in (lowered(steps, arguments, "tpu"), lowered(*prediction, "tpu")):
        assert re.search(r"stablehlo\.(dot_general|convolution)", program)
        assert not re.search(r"callback|stablehlo\.(send|recv)|lapack|mosaic_gpu", program)
