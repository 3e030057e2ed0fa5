"""`acgr bench`: the stream beside dense recomputation, on one's own recording."""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict

import torch

import acgr
from acgr import benchmark
from acgr.cli.model_options import add_stream_options
from acgr.cli.recording_options import add_recording_options, input_paths, open_recording
from acgr.devices import pick_device, pick_dtype
from acgr.errors import InputError
from acgr.files import atomic_write, check_outputs
from acgr.models.weights import weights_file
from acgr.streaming import query_times

WORK = ("encoder", "model", "event", "training")
TRAINING_BATCH, TRAINING_STEPS = 2, 5


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add = parser.add_argument
    add("--weights", help="the model to time (default: an untrained nano)")
    add("--work", nargs="+", choices=WORK, default=WORK[:2], help="what to time (default: encoder model)")
    add("--samples", type=int, default=40, metavar="N", help="queries at which recomputation is timed (default: 40)")
    add("--json", metavar="FILE", help="write the figures")
    add_stream_options(parser, precision="float32")
    add_recording_options(parser)
    args = parser.parse_args(argv)
    if args.samples < 1:
        raise InputError(f"--samples must be at least 1, got {args.samples}")
    check_outputs([args.json], [*input_paths(args), args.weights and weights_file(args.weights)])

    recording, device = open_recording(args), pick_device(args.device)
    times, dtype = query_times(recording, args.rate, args.start, args.stop), pick_dtype(args.precision, device)
    torch.manual_seed(0)
    model = acgr.load(args.weights, device) if args.weights else acgr.create("nano", ["object"]).to(device).eval()
    setting = {
        "recording": f"{recording.name}, {recording.width}x{recording.height}",
        "queries": f"{len(times)} at {args.rate:g} Hz",
        "weights": model.origin,
        "hardware": benchmark.hardware(device),
        "precision": str(dtype).removeprefix("torch."),
    }
    print("\n".join(f"{name:<10} {text}" for name, text in setting.items()))
    results = []
    for comparison in _comparisons(args, model, recording, times, dtype):
        print(_table(comparison), flush=True)
        rows = [asdict(row) | {"speed_up": comparison.speed_up(row)} for row in comparison.measurements]
        results.append({"work": comparison.work, "methods": rows})
    if args.json:
        with atomic_write(args.json) as scratch:
            scratch.write_text(json.dumps({"version": 1, **setting, "results": results}, indent=2) + "\n")


def _comparisons(
    args: argparse.Namespace, model: acgr.Model, recording: acgr.Recording, times: range, dtype: torch.dtype
) -> Iterator[benchmark.Comparison]:
    encoder = acgr.ACGR(model.config.encoder).to(model.device).eval()
    if "encoder" in args.work:
        yield benchmark.compare_streaming("encoder", encoder, recording, times, dtype, args.samples)
    if "model" in args.work:
        yield benchmark.compare_streaming(model.config.name, model, recording, times, dtype, args.samples)
    if "event" in args.work:
        yield benchmark.compare_one_event(encoder, recording, times[len(times) // 2], dtype, args.samples)
    if "training" in args.work:
        count = TRAINING_BATCH * TRAINING_STEPS
        windows = [
            encoder.window(recording, times[len(times) * (number + 1) // (count + 1)]) for number in range(count)
        ]
        yield benchmark.compare_training(
            encoder, (windows[step::TRAINING_STEPS] for step in range(TRAINING_STEPS)), dtype
        )


def _table(comparison: benchmark.Comparison) -> str:
    lines = [
        f"\n{comparison.work:<30}{'calls':>6}{'mean ms':>10}{'median':>10}{'p99':>10}{'speed-up':>10}{'error':>10}"
    ]
    for row in comparison.measurements:
        error = "" if row.error is None else f"{row.error:.1e}"
        lines.append(
            f"  {row.method:<28}{row.calls:>6}{row.mean:>10.2f}{row.median:>10.2f}{row.p99:>10.2f}"
            f"{comparison.speed_up(row):>9.1f}x{error:>10}"
        )
    return "\n".join(lines)
