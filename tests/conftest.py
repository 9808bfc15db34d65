import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import zfjax
from zfjax.simulation.gastrula import gastrula_movie

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One cache for this process and the commands that it starts, and not the user's own."""
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """Three small synthetic movies."""
    folder = tmp_path_factory.mktemp("movies")
    for seed in range(3):
        gastrula_movie(seed, frames=24, density=0.02).to_table().to_csv(folder / f"e{seed}.csv", index=False)
    rows = {"embryo": ["007", "NA", "=c"], "path": ["e0.csv", "e1.csv", "e2.csv"]}
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


@pytest.fixture(scope="session")
def small_run(manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, zfjax.train(manifest, steps=300, views=4, points=128, out=out)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cli(capsys):
    """Runs a command, and gives its exit status, standard output and standard error."""
    from zfjax.cli.main import main

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def hub_resnet():
    from zfjax.models.networks import SplitNetwork
    from zfjax.models.pretrained import weights_file

    try:
        return str(weights_file(SplitNetwork("resnet18", 1, 32), "timm/resnet18.a1_in1k"))
    except zfjax.InputError:
        pytest.skip("the Hugging Face Hub cannot be reached")
