"""Video files. Their frame rate is the player's, so it is no clock."""

import bisect
import contextlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zfjax.errors import InputError
from zfjax.io.files import import_extra, suffix
from zfjax.io.images import Image, by_planes

# Threads ask for frames a little out of order, and going back means decoding from a key frame.
_KEPT_FRAMES = 16


def open_video(path: Path, handles: contextlib.ExitStack) -> list[Image]:
    # With the format named, FFmpeg takes no file for a playlist that points elsewhere.
    kind = "avi" if suffix(path) == ".avi" else "mov"
    file = handles.enter_context(
        import_extra("av", "video", path).open(handles.enter_context(path.open("rb")), format=kind)
    )
    stream = file.streams.video[0]
    stream.codec_context.thread_type = "AUTO"
    # AVI stores no time at which a frame is shown, so frames are counted from the key frame before them.
    packets = [
        (packet.dts if kind == "avi" else packet.pts, packet.is_keyframe)
        for packet in file.demux(stream)
        if packet.size and not packet.is_discard
    ]
    stamps = sorted(stamp for stamp, _ in packets)
    keys = sorted({0, *(bisect.bisect_left(stamps, stamp) for stamp, is_key in packets if is_key)})
    if not packets:
        raise InputError(f"{path}: there is no frame in it. Export or copy it again.")
    codec = stream.codec_context
    grey, deep = codec.format.name.startswith("gray"), codec.format.components[0].bits > 8
    pixel_format = ("gray16le" if deep else "gray") if grey else "rgb48le" if deep else "rgb24"
    recent: deque[tuple[int, Any]] = deque(maxlen=_KEPT_FRAMES)
    decoded: Iterator[tuple[int, Any]] = iter(())

    def decode_from(key: int) -> Iterator[tuple[int, Any]]:
        file.seek(stamps[key], stream=stream)
        for count, frame in enumerate(file.decode(stream), key):
            yield (count if kind == "avi" else bisect.bisect_left(stamps, frame.pts)), frame

    def plane(place: tuple[int, ...]) -> np.ndarray:
        nonlocal decoded
        wanted = place[0]
        key = keys[bisect.bisect_right(keys, wanted) - 1]
        if wanted not in dict(recent):
            if not recent or not key - _KEPT_FRAMES // 2 <= recent[-1][0] < wanted:
                recent.clear()
                decoded = decode_from(key)
            for numbered in decoded:
                recent.append(numbered)
                if numbered[0] >= wanted:
                    break
        if (frame := dict(recent).get(wanted)) is None:
            recent.clear()
            raise InputError(f"{path}: frame {wanted} cannot be decoded. Export or copy the video again.")
        return frame.to_ndarray(format=pixel_format)

    axes, shape = "TYX" if grey else "TYXS", (len(stamps), codec.height, codec.width, 3)
    return [Image(path, axes, shape[: len(axes)], "uint16" if deep else "uint8", by_planes(shape[:1], plane))]
