"""`acgr info`."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acgr.cli.recording_options import add_recording_options, input_paths, open_recording
from acgr.files import check_outputs
from acgr.recordings.summary import summarise

_UNITS = {
    "t_first": "us",
    "t_last": "us",
    "event_rate": "events/s",
    "peak_event_rate": "events/s over 10 ms",
    "longest_silence": "us",
    "frame_first": "us",
    "frame_last": "us",
    "frame_rate": "Hz",
    "longest_frame_step": "us",
}


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_recording_options(parser, labels=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--picture", type=Path, metavar="FILE", help="draw events and labels over a frame")
    parser.add_argument("--at", type=float, metavar="SECONDS", help="the picture's time from the recording's start")
    args = parser.parse_args(argv)
    check_outputs([args.picture], input_paths(args))
    recording = open_recording(args)
    summary = summarise(recording)
    if args.picture:
        from acgr.rendering import write_picture
        from acgr.rendering.alignment import draw_alignment

        write_picture(args.picture, draw_alignment(recording, args.at))
    print(json.dumps(summary, indent=2) if args.json else "\n".join(_lines(summary)))


def _lines(summary: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in summary.items():
        name = indent + _printable(key)
        if value in (None, "", [], {}):
            continue
        if isinstance(value, dict):
            yield name
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list):
            yield name
            yield from (f"{indent}  {_printable(item)}" for item in value)
        else:
            yield f"{name:<21} {_printable(value)} {'' if indent else _UNITS.get(key, '')}".rstrip()


def _printable(value: object) -> str:
    """Names come from files, and must not steer the terminal."""
    text = f"{value:.1f}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
