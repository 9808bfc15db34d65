"""What each tool calls the columns of its table of nuclei."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Preset:
    name: str
    # Each role's names, most telling first. A table must have x, y and every role in `needs`.
    columns: dict[str, tuple[str, ...]]
    in_um: bool = False  # where the table states no unit
    needs: tuple[str, ...] = ()


def _axes(pattern: str, names: str = "xyz") -> dict[str, tuple[str, ...]]:
    return {axis: (pattern.format(name),) for axis, name in zip("xyz", names, strict=False)}


_COMMON = {
    "frame": ("frame", "t", "time", "timepoint"),
    "hpf": ("hpf",),
    "id": ("id", "spot id"),
    "parent_id": ("parent_id", "mother_id"),
    "track": ("track_id",),
    "parent_track": ("parent_track_id",),
    "unit": ("unit",),
    "embryo": ("embryo",),
}
PLAIN = Preset("cloud table", _COMMON | _axes("{}"), in_um=True)
PRESETS = (
    Preset("Imaris", _COMMON | _axes("position {}"), needs=("unit",)),
    Preset("TrackMate", _COMMON | _axes("position {}")),
    Preset(
        "Mastodon",
        _COMMON | _axes("spot position {}") | {"frame": ("spot frame", "frame"), "track": ("spot track id",)},
    ),
    Preset("TWANG", _COMMON | _axes("{}pos")),
    Preset("regionprops", _COMMON | _axes("centroid-{}")),
    Preset("regionprops", _axes("centroid-{}", "321") | {"frame": ("centroid-0",)}),
    Preset("regionprops", _COMMON | _axes("centroid-{}", "210")),
    Preset("regionprops", _COMMON | {"x": ("col",), "y": ("row",), "z": ("plane",)}),
    replace(PLAIN, columns=PLAIN.columns | {"frame": ("frame",)}, needs=("frame",)),
    Preset("ultrack or napari tracks", _COMMON | _axes("{}") | {"frame": ("t",)}, needs=("track", "frame")),
    PLAIN,
    Preset("napari points", _axes("axis-{}", "321") | {"frame": ("axis-0",)}),
    Preset("napari points", _axes("axis-{}", "210")),
)
EDGE_COLUMNS = (
    ("spot_source_id", "spot_target_id"),
    ("source spot id", "target spot id"),
    ("link target ids source spot id", "link target ids target spot id"),
)
