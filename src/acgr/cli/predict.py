"""`acgr predict`: stream a recording through a model."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter

from acgr.cli.model_options import add_stream_options
from acgr.cli.progress import track
from acgr.cli.recording_options import add_recording_options, input_paths, open_recording
from acgr.errors import InputError
from acgr.files import check_outputs

VIDEO_FPS = 30
NO_WEIGHTS = (
    "give --weights, a run folder or a weights file. To make some for this camera, run "
    "`acgr label RECORDING --classes car --out labels.json`, then "
    "`acgr train RECORDING --labels labels.json --out runs/cars`"
)


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("--weights", help="a run folder or a weights file")
    add("--out", metavar="FILE", help="detections as .csv, or depth as .npz")
    add("--video", metavar="FILE", help=f"an .mp4 that shows {VIDEO_FPS} answers a second")
    add("--threshold", type=float, default=0.3, help="the lowest score to keep (default: 0.3)")
    add("--without", choices=("events", "frames"), help="withhold one sensor, to see what it adds")
    add_stream_options(parser)
    add_recording_options(parser)
    args = parser.parse_args(argv)
    if not args.weights:
        raise InputError(NO_WEIGHTS)
    if not (args.out or args.video):
        raise InputError("give --out, --video or both")
    if not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold must be 0 to 1, got {args.threshold:g}")
    _predict(args)


def _predict(args: argparse.Namespace) -> None:
    from acgr.devices import pick_dtype
    from acgr.export.answers import csv_writer, depth_writer
    from acgr.models.weights import load, weights_file
    from acgr.recordings.withheld import withhold
    from acgr.rendering import VideoWriter
    from acgr.rendering.results import draw_result
    from acgr.streaming import query_times, replay
    from acgr.streaming.latency import Latencies

    check_outputs([args.out, args.video], [*input_paths(args), weights_file(args.weights)])
    recording, model = open_recording(args), load(args.weights, args.device)
    suffix = ".csv" if model.task == "detection" else ".npz"
    if args.out and Path(args.out).suffix.lower() != suffix:
        raise InputError(f"{args.out}: a {model.task} model's output must end in {suffix}")
    times = query_times(recording, args.rate, args.start, args.stop)
    recording = withhold(recording, args.without)
    model.score_threshold, dtype = args.threshold, pick_dtype(args.precision, model.device)
    stream = model.stream(recording.width, recording.height, dtype=dtype)

    latencies, began = Latencies(), perf_counter()
    with ExitStack() as outputs:
        writer = csv_writer(args.out, model.classes) if model.classes else depth_writer(args.out)
        write = outputs.enter_context(writer) if args.out else None
        video = outputs.enter_context(VideoWriter(args.video, VIDEO_FPS)) if args.video else None
        for t, result, latency in track(replay(recording, stream, times), len(times), "predicting"):
            latencies.add(latency)
            if write:
                write(t, result)
            if video:
                video.add(draw_result(recording, t, result, model.classes, f"{(t - times[0]) / 1e6:.3f} s"))
    print(f"Weights: {model.origin}")
    print(
        f"{latencies.count} answers on {model.device} in {str(dtype).removeprefix('torch.')}: "
        f"{1 / latencies.mean:.0f} Hz achieved for {args.rate:g} Hz asked "
        f"({latencies.count / (perf_counter() - began):.0f} Hz with reading and writing); "
        f"latency median {latencies.percentile(50) * 1000:.2f} ms, p99 {latencies.percentile(99) * 1000:.2f} ms"
    )
