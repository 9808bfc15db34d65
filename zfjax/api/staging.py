"""Stage frames, and compare groups."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from zfjax.api.runs import Out, announce, code_file, own_folder, run_record, source_name
from zfjax.errors import InputError
from zfjax.invocation import remembers_call
from zfjax.io.frames import Frames, FrameSource, read_frames
from zfjax.io.options import Reading
from zfjax.io.outputs import write_csv
from zfjax.io.run_folder import checksum
from zfjax.io.sources import Sources
from zfjax.io.tables import TableSource
from zfjax.kernels.hosts import over_hosts
from zfjax.models.model import Model
from zfjax.progress import log
from zfjax.reports.phrases import counted
from zfjax.staging import kimmel
from zfjax.staging.stager import READY_MODEL, SYNTHETIC_NOTE, Stager, load_stager
from zfjax.staging.stages import Staged, stage_frames

ModelSource = Path | str | Stager | None
_COLUMNS = ["embryo", "frame", "hpf", "hpf_low", "hpf_high", "hpf_smooth", "flag", "hpf_smooth_low", "hpf_smooth_high"]


def _open(
    data: FrameSource | Frames,
    model: ModelSource,
    code: Model | str | None,
    reading: Reading | None,
    pattern: str | None,
) -> tuple[Frames, Stager, dict[str, Any]]:
    """The frames, the model, and what tells that from any other."""
    stager = None if model is None else load_stager(model, code)
    frames = read_frames(data, reading, pattern=pattern, share=over_hosts if jax.process_count() > 1 else None)
    if stager is None and (frames.are_clouds or code is not None):
        raise InputError(
            f"{frames.name}: the ready model reads images of eggs, and needs no `model_code`. Give as `model` the "
            "folder that `zfjax.train` made, or 'synthetic-gastrula' to try nuclei."
        )
    stager = stager or load_stager(READY_MODEL)
    if stager.trained_on["synthetic"]:
        log.warning(SYNTHETIC_NOTE)
    weights = checksum(np.ravel(leaf) for leaf in jax.tree.leaves(stager.variables))
    return frames, stager, {"model": stager.model.name, "weights": weights, "seed": stager.trained_on["seed"]}


def _is_zebrafish(species: str | None, stager: Stager) -> bool:
    given, known = species and species.strip().lower(), stager.trained_on["species"]
    if given and known and given != known.lower():
        raise InputError(f"This model is for {known}, and `species` says {species}. Give a model of that species.")
    if given and not known and given != "zebrafish":
        raise InputError(f"`species={species!r}` has no effect, since only zebrafish stages have names. Leave it out.")
    return (given or known or "").lower() == "zebrafish"


def _model_pace(stager: Stager) -> float:
    """Standard hours per hour of the model's labels."""
    temperature = stager.trained_on.get("temperature_c")
    return 1.0 if temperature is None else float(kimmel.pace(np.array([temperature]))[0])


def _with_temperature(frames: Frames, temperature_c: float | None, zebrafish: bool) -> Frames:
    """A manifest's wins, then the user's, then the microscope's if the rule holds at it."""
    index = frames.index
    if temperature_c is not None and not zebrafish:
        raise InputError("The temperature rule is the zebrafish's. Give `species='zebrafish'` if these are.")
    if temperature_c is not None and index.temperature_c.notna().all():
        raise InputError(f"{frames.name}: `temperature_c` has no effect, since it gives each one. Leave it out.")
    if temperature_c is not None and np.isnan(kimmel.pace(np.array([temperature_c]))[0]):
        raise InputError("`temperature_c` is not a number. Give 25 to 33.")
    recorded = index.groupby("embryo").recorded_temperature_c.transform("median")
    fallback = recorded.where(recorded.between(*kimmel.TEMPERATURES_C)) if temperature_c is None else temperature_c
    index = index.assign(temperature_c=index.temperature_c.fillna(fallback))
    if zebrafish:
        kimmel.pace(index.temperature_c.to_numpy())  # refused before the long work
    return replace(frames, index=index)


def _stage_table(staged: Staged, stager: Stager, zebrafish: bool) -> pd.DataFrame:
    frames = staged.frames
    stages = frames[_COLUMNS].assign(elapsed_h=frames.clock_h)
    if stager.model.takes == "images":
        stages = stages.join(frames[["image", "well", "x", "y", "radius"] + ["plate"] * any(frames.plate != "")])
    if zebrafish:
        stages = kimmel.with_zebrafish_columns(stages, frames.temperature_c.to_numpy(), _model_pace(stager))
    return stages.assign(trained_on="synthetic embryos only") if stager.trained_on["synthetic"] else stages


def _write_tables(folder: Path, tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)


@remembers_call
def stage(
    data: FrameSource | Frames,
    model: ModelSource = None,
    *,
    model_code: Model | str | None = None,
    minutes_per_frame: float | None = None,
    temperature_c: float | None = None,
    species: str | None = None,
    pattern: str | None = None,
    reading: Reading | None = None,
    out: Out = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The stage of each embryo in each frame: `embryo,frame,hpf,hpf_low,hpf_high,hpf_smooth,flag`, and more.

    Args:
        data: A plate's folder, images, a movie, a cloud table, a manifest, arrays, or a mapping from names to movies.
        model: A stager, its folder, or a ready model's name. By default "zebrafish", for images of eggs.
        model_code: The code of a model of your own, as a `zfjax.Model` or as "file.py:name".
        minutes_per_frame: The time from one frame number to the next. It replaces a clock that the files give.
        temperature_c: Adds `clock_h`, the hours in which a zebrafish reaches each stage at that temperature.
        species: "zebrafish" gives stage names where the model does not know its species.
        pattern: A regular expression for file names, with the groups well and perhaps site and time.
        reading: How to read files that do not say it themselves, such as `zfjax.Reading(movie=True)`.
        out: A folder for stages.csv, movies.csv, landmarks.csv and report.html.
        overwrite: Replace what another run wrote there.

    Example:
        >>> stages = zfjax.stage("plate/", minutes_per_frame=10, out="staged")
        >>> stages[stages.stage == "shield"].groupby("embryo").frame.min()
    """
    frames, stager, model_identity = _open(data, model, model_code, reading, pattern)
    zebrafish = _is_zebrafish(species, stager)
    frames = _with_temperature(frames.with_minutes_per_frame(minutes_per_frame), temperature_c, zebrafish)
    identity = {"command": "stage", "data": out and frames.fingerprint(), **model_identity, "zebrafish": zebrafish}
    outputs = ["stages.csv", "movies.csv", "report.html"] + ["landmarks.csv"] * zebrafish
    inputs, sources = [*frames.files, code_file(model_code)], Sources({"input": data}, reading, pattern)
    with own_folder(out, identity, outputs, overwrite, inputs, sources=sources) as folder:
        announce(f"Staging {counted(len(frames.index), 'frame')}")
        staged = stage_frames(frames, stager)
        stages = _stage_table(staged, stager, zebrafish)
        if folder:
            from zfjax.reports.stage_page import write_stage_page

            tables = {"stages": stages, "movies": staged.movies}
            tables |= {"landmarks": kimmel.landmark_table(stages, _model_pace(stager))} if zebrafish else {}
            _write_tables(folder.path, tables)
            run = run_record(
                identity, input=frames.name, model_folder=source_name(model or READY_MODEL), reading=reading
            )
            write_stage_page(folder.path, tables, staged.pictures, stager, run)
    return stages


@remembers_call
def compare(
    manifest: FrameSource | Frames,
    model: ModelSource = None,
    *,
    plate_map: TableSource | None = None,
    control: str | None = None,
    model_code: Model | str | None = None,
    minutes_per_frame: float | None = None,
    species: str | None = None,
    pattern: str | None = None,
    reading: Reading | None = None,
    out: Out = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Each group's delay in minutes, tempo as a ratio, and survival, against the control, with 95 % intervals.

    Args:
        manifest: A manifest of movies or of stills, with a group column; or, with `plate_map`, a plate's folder.
        model: As for `zfjax.stage`.
        plate_map: A table of well and treatment. It may have concentration, plate, clock_h and temperature_c.
        control: The control group, unless its name says so.
        model_code: As for `zfjax.stage`.
        minutes_per_frame: The time from one frame number to the next, for movies that start at the same age.
        species: "zebrafish" converts each clock to 28.5 °C where the model does not know its species.
        pattern: As for `zfjax.stage`.
        reading: How to read files that do not say it themselves.
        out: A folder for comparison.csv, embryos.csv, stages.csv and report.html.
        overwrite: Replace what another run wrote there.

    Example:
        >>> zfjax.compare("plate/", plate_map="map.csv", minutes_per_frame=10)[["group", "delay_min", "tempo"]]
    """
    from zfjax.io.plate_maps import read_plate_map
    from zfjax.staging.comparison import EMBRYO_COLUMNS, compare_groups, embryo_table
    from zfjax.staging.design import choose_control, shared_clock, with_plate_map

    frames, stager, model_identity = _open(manifest, model, model_code, reading, pattern)
    frames, zebrafish = frames.with_minutes_per_frame(minutes_per_frame), _is_zebrafish(species, stager)
    if plate_map is not None:
        frames, control = with_plate_map(frames, read_plate_map(plate_map), control)
    control = choose_control(frames.name, frames.index.group, control)
    clock_h = shared_clock(frames.name, frames.index, zebrafish)
    frames = replace(frames, index=frames.index.assign(clock_h=clock_h))
    identity = {"command": "compare", "data": out and frames.fingerprint(), **model_identity, "control": control}
    outputs = ("comparison.csv", "embryos.csv", "stages.csv", "report.html")
    inputs = [*frames.files, plate_map, code_file(model_code)]
    sources = Sources({"input": manifest}, reading, pattern)
    with own_folder(out, identity, outputs, overwrite, inputs, sources=sources) as folder:
        announce(f"Comparing {frames.index.group.nunique()} groups in {len(frames.index)} frames")
        staged = stage_frames(frames, stager)
        embryos = embryo_table(staged, control)
        if not (embryos.group == control).any() or embryos.group.nunique() < 2:
            raise InputError(
                f"{frames.name}: no embryo was found in {control}, or in no other group. Check the images."
            )
        comparison = compare_groups(embryos, control, stager.finds_eggs)
        if folder:
            from zfjax.reports.comparison_page import write_comparison_page

            stages = _stage_table(staged, stager, zebrafish).assign(group=staged.frames.group)
            tables = {"comparison": comparison, "embryos": embryos[EMBRYO_COLUMNS], "stages": stages}
            _write_tables(folder.path, tables)
            run = run_record(
                identity, input=frames.name, model_folder=source_name(model or READY_MODEL), reading=reading
            )
            write_comparison_page(folder.path, tables, staged.pictures, stager, run)
    return comparison
