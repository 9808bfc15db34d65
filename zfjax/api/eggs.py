"""Detect eggs, and score plates."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from zfjax.api import treatments
from zfjax.api.runs import Out, announce, code_file, own_folder, run_record, source_name
from zfjax.eggs.crops import crop_eggs
from zfjax.eggs.detection import find_eggs
from zfjax.eggs.plates import Corrections, Plate, napari_points, survey
from zfjax.eggs.well_counts import NO_IMAGE, telling_columns, well_table, well_views
from zfjax.errors import InputError
from zfjax.invocation import remembers_call
from zfjax.io.egg_tables import CIRCLE, read_corrections
from zfjax.io.image_list import ImageList, list_images
from zfjax.io.options import Reading
from zfjax.io.outputs import write_csv
from zfjax.io.plate_maps import PlateMap, control_wells, read_plate_map
from zfjax.io.run_folder import checksum, files_checksum
from zfjax.io.sources import Sources
from zfjax.io.tables import TableSource
from zfjax.progress import log
from zfjax.reports.phrases import counted
from zfjax.reports.plate_page import page_pictures, write_plate_page

if TYPE_CHECKING:
    from zfjax.eggs.classifier import Classifier
    from zfjax.eggs.treatments import EggComparison
    from zfjax.models.model import Model

OUTPUTS = ("eggs.csv", "eggs-napari.csv", "images.csv", "report.html")
DIAMETERS_PX = (8, 5000)


def _require_diameter(diameter_px: float | None) -> None:
    if diameter_px is not None and not DIAMETERS_PX[0] <= diameter_px <= DIAMETERS_PX[1]:
        raise InputError("`diameter_px` {} is out of range. Give {} to {} pixels.".format(diameter_px, *DIAMETERS_PX))


def _some(names: Sequence[object] | pd.Series) -> str:
    return ", ".join(map(str, list(names)[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _plate_notes(listed: ImageList, plate: Plate, diameter_px: float | None) -> list[str]:
    images, notes = plate.images, []
    if plate.eggs.empty:
        size = "leave `diameter_px` out, or check it" if diameter_px else "give an egg's size as `diameter_px`"
        notes.append(
            f"No egg was found. Eggs must be at least 12 px across and show their outline. If they do, {size}; "
            "pick the bright-field `channel`; or draw the eggs in the report."
        )
    if len(broken := images.image[images.eggs.isna()]):
        notes.append(f"Could not be read, and left out (images.csv says why): {_some(broken)}.")
    for note in notes:
        log.warning(note)
    if len(images) > 1 and len(nameless := images.image[images.well.isna()]):
        notes.append(f"No well could be read from {len(nameless)} names, such as {nameless.iloc[0]}. See `pattern`.")
    if listed.skipped:
        notes.append(f"Passed over: {_some([file.name for file in listed.skipped])}.")
    return notes


def _write_eggs(folder: Path, plate: Plate, eggs: pd.DataFrame) -> None:
    write_csv(folder / "eggs.csv", eggs)
    write_csv(folder / "eggs-napari.csv", napari_points(plate, eggs))
    write_csv(folder / "images.csv", plate.images[["image", "eggs", "flag"]])


def _counted(plate: Plate) -> str:
    return (
        f"{counted(len(plate.eggs), 'egg') if len(plate.eggs) else 'No eggs'} in {counted(len(plate.images), 'image')}"
    )


def _in_arrays(images: ArrayLike | Sequence[ArrayLike], diameter_px: float | None) -> pd.DataFrame:
    single = not isinstance(images, list | tuple)
    arrays, found = [np.asarray(images)] if single else [np.asarray(image) for image in images], []  # type: ignore[union-attr]
    for n, image in enumerate(arrays):
        if image.ndim not in (2, 3) or image.shape[2:] not in ((), (3,), (4,)) or not image.size:
            raise InputError(f"An image has the shape {image.shape}. Give (y, x), (y, x, 3), or a list of such images.")
        eggs = pd.DataFrame(find_eggs(np.nan_to_num(image), diameter_px), columns=CIRCLE)
        found.append(eggs.assign(image="array" if single else f"array{n}"))
    if not found:
        raise InputError("The list of images is empty. Give at least one.")
    return pd.concat(found, ignore_index=True)


@remembers_call
def detect_eggs(
    images: Path | str | ArrayLike | Sequence[ArrayLike],
    *,
    diameter_px: float | None = None,
    pattern: str | None = None,
    reading: Reading | None = None,
    out: Out = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Find the eggs in bright-field or dark-field images.

    Args:
        images: An image, a movie, a plate store or a folder of them; or a grey or RGB array, or a list of arrays.
        diameter_px: An egg's diameter. By default it is worked out for each image.
        pattern: A regular expression with the group `well`, for unusual file names.
        reading: How to read the files.
        out: A folder for `eggs.csv`, `images.csv`, `eggs-napari.csv` and the labelling page, `report.html`.
        overwrite: Replace what another run wrote there.

    Returns:
        `image,x,y,radius` of each chorion, in pixels, with the top left pixel's centre at (0, 0).

    Example:
        >>> zfjax.detect_eggs("plate1", out="found").groupby("image").size()  # doctest: +SKIP
    """
    _require_diameter(diameter_px)
    if not isinstance(images, Path | str):
        if out is not None or pattern is not None or reading not in (None, Reading()):
            raise InputError("`out`, `pattern` and `reading` are for files. Leave them out for arrays.")
        return _in_arrays(images, diameter_px)
    listed = list_images(images, reading and reading.for_pictures(images), pattern)
    options = {"diameter_px": diameter_px, "pattern": pattern, "reading": reading or Reading()}
    identity = {"command": "eggs detect", "data": files_checksum(listed.files), **options}
    sources = Sources({"input": images}, reading, pattern)
    with own_folder(out, identity, OUTPUTS, overwrite, listed.files, sources=sources) as folder:
        pictures = functools.partial(page_pictures, images=len(listed.images)) if out is not None else None
        plate = survey(listed.images, functools.partial(find_eggs, diameter_px=diameter_px), pictures=pictures)
        notes = _plate_notes(listed, plate, diameter_px)
        if folder:
            _write_eggs(folder.path, plate, plate.eggs)
            wells, run = well_table(plate.images, plate.eggs, [], None), run_record(identity, input=images)
            write_plate_page(folder.path, plate, plate.eggs, wells, [], run, notes, [f"{_counted(plate)}."])
    plate.eggs.attrs["answer"] = [f"{_counted(plate)}."]
    return plate.eggs


@remembers_call
def score_eggs(
    images: Path | str,
    model: "Path | str | Classifier",
    *,
    model_code: "Model | str | None" = None,
    plate_map: TableSource | None = None,
    corrections: TableSource | None = None,
    positive: str | None = None,
    control: str | None = None,
    diameter_px: float | None = None,
    pattern: str | None = None,
    reading: Reading | None = None,
    out: Out = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Find and classify the eggs of a plate, count them per well, and compare the plate map's treatments.

    Args:
        images: An image, a movie, a plate store or a folder of them.
        model: A classifier from `train_eggs`, or its folder.
        model_code: The code of a model of your own, as a `zfjax.Model` or as "file.py:name".
        plate_map: A table with `well` and any other columns. With `treatment`, `out` also gets `compare_eggs`'s tables.
        corrections: Labels and circles saved from a report. They replace the model's calls, which are kept beside them.
        positive: The label whose share is compared. By default the classifier's positive class.
        control: The control's treatment, as for `compare_eggs`.
        diameter_px: An egg's diameter. By default it is worked out for each image.
        pattern: A regular expression with the group `well`, for unusual file names.
        reading: How to read the files.
        out: A folder for `wells.csv` and the outputs of `detect_eggs`.
        overwrite: Replace what another run wrote there.

    Returns:
        Each egg with its `well`, its `label`, that label's `probability`, and a `flag` if it is unlike the training
        eggs. With `corrections`, `label` is the user's if given; `model_label` and `corrected_label` keep both.

    Example:
        >>> zfjax.score_eggs("plate2", "classifier/model", plate_map="map.csv", out="scored")  # doctest: +SKIP
    """
    from zfjax.eggs.classifier import cutting_for, load_classifier
    from zfjax.eggs.scores import no_better_than_a_guess

    _require_diameter(diameter_px)
    classifier, listed = (
        load_classifier(model, model_code),
        list_images(images, reading and reading.for_pictures(images), pattern),
    )
    layout, given = None if plate_map is None else read_plate_map(plate_map), None
    if corrections is not None:
        rows = read_corrections(corrections, listed.folder, {entry.address for entry in listed.images})
        given = Corrections("the corrections" if isinstance(corrections, pd.DataFrame) else str(corrections), rows)
    asked = _asked_comparison(listed, layout, positive, control, out)
    labels = [*(given.rows.label if given else ()), *classifier.classes]
    positive = treatments.chosen_label(source_name(model), positive or classifier.positive, labels)
    options: dict[str, Any] = {"diameter_px": diameter_px, "pattern": pattern, "reading": reading or Reading()}
    identity = {
        "command": "eggs score",
        "data": files_checksum(listed.files),
        "model": classifier.model.name,
        "weights": classifier.fingerprint(),
        "plate_map": layout and checksum([layout.table.to_csv()]),
        "corrections": given and checksum([given.rows.to_csv()]),
        **({"positive": positive, "control": control} if layout else {}),
        **options,
    }
    outputs = (*OUTPUTS, "wells.csv", *(treatments.TABLES if layout and layout.column("treatment") else ()))
    inputs = (*listed.files, plate_map, corrections, code_file(model_code))
    sources = Sources({"input": images}, reading, pattern)
    with own_folder(out, identity, outputs, overwrite, inputs, sources=sources) as folder:
        detector = classifier.detector
        announce(f"Scoring {len(listed.images)} images")
        plate = survey(
            listed.images,
            lambda pixels: detector.find(pixels, diameter_px)[:, :3],
            describe=lambda pixels, circles: crop_eggs(pixels, circles, *cutting_for(classifier.model)),
            pictures=functools.partial(page_pictures, images=len(listed.images)) if out is not None else None,
            corrections=given,
        )
        eggs, notes = _classified(plate, classifier), _plate_notes(listed, plate, diameter_px)
        classes = list(dict.fromkeys([*classifier.classes, *eggs.label]))
        wells = well_table(plate.images, eggs, classes, layout)
        answers, doubts, parts = [_score_answer(plate, eggs)], _score_notes(eggs, wells, layout, given), []
        if folder and layout and layout.column("treatment"):
            try:
                comparison = _compared(eggs, plate, layout, positive, control)
            except InputError as error:
                if asked:
                    raise
                doubts.append(f"The treatments were not compared. {error}")
            else:
                from zfjax.reports.treatment_pages import treatment_answers, treatment_parts

                treatments.write_comparison(folder.path, comparison)
                answers, parts = [*treatment_answers(comparison), *answers], treatment_parts(comparison)
                own = (note for note in comparison.notes if "plate map" not in note and "flagged" not in note)
                doubts += [
                    note.replace("Give `time` for another", "Comparing eggs.csv can take another") for note in own
                ]
        answers = [*filter(None, [no_better_than_a_guess(classifier.trained_on)]), *answers]
        for doubt in doubts:
            log.warning(doubt)
        if folder:
            _write_eggs(folder.path, plate, eggs)
            write_csv(folder.path / "wells.csv", wells)
            run = run_record(identity, input=images, model_folder=source_name(model))
            write_plate_page(folder.path, plate, eggs, wells, classes, run, doubts + notes, answers, parts, positive)
    eggs.attrs["answer"] = answers
    return eggs


def _asked_comparison(
    listed: ImageList, layout: PlateMap | None, positive: str | None, control: str | None, out: Out
) -> bool:
    """Whether the options ask for a comparison. What is wrong with them or the map is refused before the work."""
    if layout:
        layout.on_plates(list(dict.fromkeys(entry.plate for entry in listed.images)))
    if positive is None and control is None:
        return False
    if layout is None or out is None:
        name = "control" if positive is None else "positive"
        raise InputError(f"`{name}` is for comparing treatments. Give `plate_map` and `out`, or leave it out.")
    control_wells(layout.cells.name, layout.with_treatments()[0].table, control)
    return True


def _compared(
    eggs: pd.DataFrame, plate: Plate, layout: PlateMap, positive: str, control: str | None
) -> "EggComparison":
    from zfjax.eggs.treatments import compare_treatments

    if eggs.empty:
        raise InputError("There is no egg to count.")
    eggs = eggs.assign(plate=eggs.image.map(plate.images.set_index("image").plate))
    return compare_treatments("the plate", eggs, layout, positive, control, None)


def _classified(plate: Plate, classifier: "Classifier") -> pd.DataFrame:
    from zfjax.eggs.familiarity import UNFAMILIAR

    probabilities, strangeness = classifier.judge([] if plate.described is None else plate.described)
    views = well_views(plate.images)
    eggs = plate.eggs[["image", *CIRCLE]].assign(
        label=pd.Series(np.array(classifier.classes)[probabilities.argmax(1)], dtype="str"),
        probability=probabilities.max(1),
        well=plate.eggs.image.map(views.well).astype("str"),
        flag=pd.Series(np.where(strangeness > 1, UNFAMILIAR, ""), dtype="str"),
    )
    eggs = eggs.join(views[telling_columns(views)], on="image")
    if "corrected_label" not in plate.eggs:
        return eggs
    spelling = {name.casefold(): name for name in classifier.classes}
    corrected = plate.eggs.corrected_label.map(lambda label: spelling.get(label.casefold(), label)).astype("str")
    kept = corrected == ""
    eggs = eggs.assign(model_label=eggs.label, model_probability=eggs.probability, corrected_label=corrected)
    return eggs.assign(
        label=eggs.label.where(kept, corrected),
        probability=eggs.probability.where(kept),
        flag=eggs.flag.where(kept, ""),
        edit=plate.eggs.edit,
    )


def _score_answer(plate: Plate, eggs: pd.DataFrame) -> str:
    times = plate.images.time
    if times.nunique() > 1:  # the others show the same eggs
        last = plate.images[times.isna() | (times == times.groupby(plate.images.plate).transform("max"))]
        eggs = eggs[eggs.image.isin(last.image)]
        found = f"{counted(len(eggs), 'egg')} in {counted(len(last), 'image')} at the last of {times.nunique()} times"
    else:
        found = _counted(plate)
    counts = [f"{count} {label}" for label, count in eggs.label[eggs.flag == ""].value_counts().items()]
    counts += [f"{flagged} flagged"] if (flagged := (eggs.flag != "").sum()) else []
    return f"{found}{': ' * bool(counts)}{', '.join(counts)}."


def _score_notes(
    eggs: pd.DataFrame, wells: pd.DataFrame, layout: PlateMap | None, given: Corrections | None
) -> list[str]:
    notes = []
    if flagged := (eggs.flag != "").sum():
        notes.append(
            f"{flagged} of {len(eggs)} eggs are unlike those that the classifier learnt from, and are counted apart. "
            "Label them in the report, and score again with `corrections`, or train with them."
        )
    if layout and (unmapped := sorted(set(wells.well.fillna("no well")) - set(layout.table.well))):
        notes.append(f"Not in the plate map: {_some(unmapped)}.")
    if len(unimaged := wells.well[wells.flag == NO_IMAGE]):
        notes.append(f"In the plate map, but with no image: {_some(unimaged)}.")
    if given and len(elsewhere := given.rows.image[given.rows.path.isna()].unique()):
        notes.append(
            f"The corrections also name {len(elsewhere)} images that are not scored here, such as {elsewhere[0]}."
        )
    return notes
