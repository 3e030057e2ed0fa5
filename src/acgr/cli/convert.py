"""`acgr convert`."""

import argparse
from pathlib import Path

from acgr.cli.recording_options import add_recording_options, input_paths, open_recording
from acgr.errors import InputError
from acgr.files import check_new, check_outputs
from acgr.recordings import write_native


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_recording_options(parser, labels=True)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the .h5 file to write")
    parser.add_argument("--condition", help="the scenario to group its scores by, such as low_light")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing file")
    args = parser.parse_args(argv)
    check_outputs([args.out], input_paths(args))
    if args.out.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"{args.out}: the native format is HDF5; give a name that ends in .h5")
    check_new(args.out, args.overwrite)
    recording = open_recording(args)
    if args.condition is not None:
        recording.condition = args.condition
    write_native(args.out, recording)
    print(f"Wrote {args.out} ({args.out.stat().st_size / 1e6:.1f} MB)")
