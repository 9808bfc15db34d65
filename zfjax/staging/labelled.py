"""Frames with known stages, as the problem that cross-validation solves: its folds, its scores and its stager."""

import functools
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from zfjax.errors import InputError
from zfjax.io.frames import Frames
from zfjax.io.loading import load_each
from zfjax.io.run_folder import checksum
from zfjax.models.model import Model
from zfjax.ops.projection import NETWORK_PX, network_image
from zfjax.progress import log
from zfjax.staging.counts import KnownCounts, learn_counts
from zfjax.staging.duplicates import same_frames
from zfjax.staging.estimates import Answers, movie_rows, read_answers
from zfjax.staging.familiarity import has_flat_face, learn_familiarity
from zfjax.staging.held_out import HeldOut, score_held_out
from zfjax.staging.kimmel import pace
from zfjax.staging.scores import baseline_hpf, deviations, summarise
from zfjax.staging.stager import Stager
from zfjax.training.folds import Fold, assign_folds, fitting_count
from zfjax.training.problem import CrossValidation, Fitted, Problem, Training

MAX_SIMULATIONS = 100


def _at_most(frames: Frames, count: int | None) -> Frames:
    """Evenly through each embryo's frames. Short movies and stills are the last to lose any."""
    if count is None or len(frames.index) <= count:
        return frames
    place = frames.index.groupby("embryo").cumcount().to_numpy()
    # Multiples of the golden ratio spread any number of picks evenly over a movie.
    scattered = frames.index.assign(order=(place * 0.6180339887) % 1).groupby("embryo").order.rank().to_numpy()
    kept = np.sort(np.argsort(scattered + np.random.default_rng(0).random(len(place)))[:count])
    log.info("%s: %d of its %d frames are used. `max_frames` sets how many.", frames.name, count, len(place))
    return frames.take(kept)


def _with_stages(frames: Frames) -> Frames:
    known = frames.index.true_hpf.notna().to_numpy()
    lacking = sorted(set(frames.index.embryo) - set(frames.index.embryo[known]))
    if lacking:
        raise InputError(
            f"{frames.name}: embryo {lacking[0]} has no hpf. Add an hpf column to its table, "
            "or hpf, stage or first_hpf,last_hpf to the manifest."
        )
    if frames.index.embryo.nunique() < 2:
        raise InputError(f"{frames.name}: one embryo cannot be both learnt from and held out. List at least two.")
    if frames.index.true_hpf.nunique() < 2:
        raise InputError(f"{frames.name}: every frame has the same hpf. Training needs a range of stages.")
    if not known.all():
        log.warning("%s: %d frames have no hpf, and are left out.", frames.name, (~known).sum())
    return frames.take(np.flatnonzero(known))


def _in_standard_hours(frames: Frames, species: str | None) -> Frames:
    """A zebrafish's hours at its `temperature_c` become those at 28.5 °C. No rule is known for other species."""
    index = frames.index
    temperature = index.temperature_c[~index.named_stage]
    if temperature.isna().all():
        return frames
    if temperature.isna().any():
        raise InputError(f"{frames.name}: only some embryos have temperature_c. Give it for all, or for none.")
    if species == "zebrafish":
        hours = index.true_hpf * np.nan_to_num(pace(temperature.reindex(index.index).to_numpy()), nan=1)
        return replace(frames, index=index.assign(true_hpf=hours))
    if temperature.nunique() > 1 or len(temperature) < len(index):
        raise InputError(
            f"{frames.name}: its embryos grew at different temperatures, so their hours are not one scale. "
            "Give `species='zebrafish'` if they are; or convert their hpf to one temperature, and remove temperature_c."
        )
    return frames


def labelled_frames(
    frames: Frames,
    folds: int | None,
    only: int | Literal["all"],
    simulate: int,
    species: str | None,
    max_frames: int | None = None,
) -> "LabelledFrames":
    """The frames that have a stage, checked for what training needs."""
    if not 0 <= simulate <= MAX_SIMULATIONS:
        raise InputError(f"`simulate={simulate}` is out of range. Give 0 to {MAX_SIMULATIONS}.")
    species = species.strip().lower() if species else "zebrafish" if frames.index.named_stage.any() else None
    frames = _at_most(_in_standard_hours(_with_stages(frames), species), max_frames)
    embryos = frames.index.embryo.unique()
    if simulate and (untracked := [embryo for embryo in embryos if embryo not in frames.movies]):
        raise InputError(f"{frames.name}: `simulate` needs tracked movies, and embryo {untracked[0]} is none.")
    usual = (len(embryos) if len(embryos) <= 10 else 5) if frames.are_clouds else 4
    count = fitting_count(frames.name, folds, usual, len(embryos), "embryos")
    plan = {"folds": count, "only": only, "simulate": simulate, "species": species}
    targets, groups = frames.index.true_hpf.to_numpy(), frames.index.embryo.to_numpy()
    return LabelledFrames(frames.name, frames.files, targets, groups, plan, frames)


@dataclass(frozen=True, eq=False)
class LabelledFrames(Problem):
    frames: Frames
    _prepared: dict[tuple[int, bool], list[np.ndarray]] = field(default_factory=dict)

    def fingerprint(self) -> str:
        return self.frames.fingerprint()

    def format_1_fingerprint(self, model: Model) -> str:
        columns = ["embryo", "frame", "true_hpf", "listed_hpf", "timed", "group", "minutes_per_frame", "temperature_c"]
        return checksum([self.frames.index[columns].to_csv(), *self.inputs(model)])

    def held_out_in(self, seed: int) -> Int[np.ndarray, " frames"]:
        return assign_folds(self.groups, self.plan["folds"])

    @functools.cached_property
    def _egg_px(self) -> float | None:
        from zfjax.staging.pictures import smallest_egg_px

        return smallest_egg_px(self.frames)

    def _framing(self, model: Model) -> tuple[int, bool]:
        """The side of the pictures that the model reads, and whether they are cut around eggs."""
        around_eggs = bool(model.values.get("find_eggs") and not self.frames.are_clouds and self._egg_px)
        return model.pipeline.picture_px(around_eggs), around_eggs

    def inputs(self, model: Model) -> list[np.ndarray]:
        """As the model takes them. No two embryos may share one."""
        if (framing := self._framing(model)) not in self._prepared:
            inputs = list(self.frames.inputs) if self.frames.are_clouds else self._images(*framing)
            if copies := same_frames(inputs, self.groups, self.frames.are_clouds):
                first, second = (
                    f"frame {row.frame} of {row.embryo}" for row in self.frames.index.loc[list(copies)].itertuples()
                )
                raise InputError(
                    f"{self.name}: {first} is the same as {second}, so one embryo has two names and cannot be "
                    "held out. Remove the duplicate."
                )
            self._prepared.clear()
            self._prepared[framing] = inputs
        return self._prepared[framing]

    def _images(self, px: int, around_eggs: bool) -> list[np.ndarray]:
        if around_eggs:
            from zfjax.staging.pictures import labelled_eggs

            return labelled_eggs(self.frames, px)

        def prepared(row: int) -> tuple[np.ndarray, int]:
            return network_image(plane := self.frames.inputs[row], px), max(plane.shape)

        images, sides = zip(*load_each(prepared, range(len(self.targets))), strict=True)
        if px > max(NETWORK_PX, *sides):
            raise InputError(
                f"{self.name}: `image_px={px}` would only enlarge its images. Give at most {max(NETWORK_PX, *sides)}."
            )
        return list(images)

    @functools.cached_property
    def _simulations(self) -> list[tuple[np.ndarray, int]]:
        """Each simulated cloud, and the real row that it stands for."""
        from zfjax.simulation.backward import simulate_movies

        copies, simulated = self.plan["simulate"], list[tuple[np.ndarray, int]]()
        for number, (embryo, rows) in enumerate(self.frames.index.groupby("embryo")):
            movie, seeds = self.frames.movies[embryo], range(number * copies, (number + 1) * copies)
            for copy in simulate_movies(movie, seeds, name=f"embryo {embryo}"):
                clouds = dict(zip(movie.frames, copy.clouds, strict=True))
                simulated += [(clouds[frame], row) for row, frame in rows.frame.items()]
        return simulated

    def examples(self, model: Model) -> tuple[list[np.ndarray], Int[np.ndarray, " examples"]]:
        real = [(frame, row) for row, frame in enumerate(self.inputs(model))]
        examples, rows = zip(*real, *(self._simulations if self.plan["simulate"] else ()), strict=True)
        return list(examples), np.array(rows)

    def scores(self, errors: Float[np.ndarray, " held_out"], weights: np.ndarray) -> dict[str, float]:
        return deviations(errors, 0.0)

    def _known_counts(self, model: Model, rows: np.ndarray) -> KnownCounts | None:
        if not (self.frames.are_clouds and model.values.get("use_count") and model.pipeline.histogram):
            return None
        counts = np.array([len(self.inputs(model)[row]) for row in rows], float)
        return learn_counts(counts, self.targets[rows], self.groups[rows])

    def _answers(self, model: Model, fitted: Fitted) -> Answers:
        fold, inputs = fitted.fold, self.inputs(model)
        known, index = self._known_counts(model, fold.train), self.frames.index.iloc[fold.test]
        return read_answers(model, fitted.variables, fitted.outputs, known, [inputs[row] for row in fold.test], index)

    def with_other_evidence(self, model: Model, fitted: Fitted) -> Fitted:
        counted = model.values.get("use_count") and np.isfinite(fitted.outputs).all()
        return fitted._replace(answers=self._answers(model, fitted).hpf) if counted else fitted

    def result(self, run: CrossValidation) -> Training:
        frames, (model, seed), true_hpf, embryos = self.frames, run.trial, self.targets, self.groups
        inputs = self.inputs(model)
        counts = np.array([len(cloud) for cloud in inputs], float) if frames.are_clouds else None
        held_out = [fitted for fitted in run.folds if len(fitted.fold.test)]

        def scored(fold: Fold, answers: Answers) -> HeldOut:
            table = frames.index.iloc[fold.test].assign(
                fold=fold.number, baseline_hpf=baseline_hpf(counts, true_hpf, fold)
            )
            return HeldOut(table, answers, (true_hpf[fold.train].min(), true_hpf[fold.train].max()))

        folds = [scored(fitted.fold, self._answers(model, fitted)) for fitted in held_out]
        table, intervals, limit = score_held_out(folds)
        metrics = summarise(table, "nucleus count alone" if frames.are_clouds else "a constant guess")

        seen, temperature = run.folds[-1].fold.train, frames.index.temperature_c.mean()
        trained_on = {
            "embryos": sorted(set(embryos[seen])),
            "frames": len(seen),
            "seed": seed,
            "species": self.plan["species"],
            # The temperature whose hours its answers are, where they are not a zebrafish's standard ones.
            "temperature_c": None if np.isnan(temperature) or self.plan["species"] == "zebrafish" else temperature,
            "synthetic": frames.synthetic,
            "mean_deviation_h": metrics["mean_deviation_h"],
        }
        if frames.are_clouds:  # then such a face is normal for this lab
            trained_on["cut_off"] = any(has_flat_face([inputs[n] for n in rows]) for rows in movie_rows(frames.index))
        elif self._framing(model)[1]:
            trained_on["egg_px"] = self._egg_px
        stager = Stager(
            model,
            run.folds[-1].variables,
            intervals,
            limit or learn_familiarity(inputs, embryos, frames.are_clouds),
            (float(true_hpf[seen].min()), float(true_hpf[seen].max())),
            trained_on,
            *self._framing(model),
            self._known_counts(model, seen),
        )
        metrics |= {"model": model.name, "synthetic": frames.synthetic, "split_on": "embryo"}
        return Training(table, metrics, stager, run.curves, [fitted.variables for fitted in held_out])
