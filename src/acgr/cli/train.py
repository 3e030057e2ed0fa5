"""`acgr train`: flags and YAML recipes, both derived from the settings' dataclasses."""

import argparse
import json
import re
import sys
from itertools import takewhile
from time import monotonic
from typing import Any

import lightning

from acgr.cli.progress import track
from acgr.evaluation.presenting import format_table
from acgr.files import check_outputs
from acgr.training import train
from acgr.training.folder import RunFolder
from acgr.training.recipe_files import RecipeParser

_FLAG = re.compile(r"(?<![\w-])--[\w.-]+")
_LISTS = ("--classes", "--sequences", "--label_classes", "--augment.crop", "--encoder.channels")


class _Parser(RecipeParser):
    """Shows flags with dashes, as the other commands have them."""

    def format_help(self, *args: Any, **kwargs: Any) -> str:
        return _FLAG.sub(lambda flag: flag[0].replace("_", "-"), super().format_help(*args, **kwargs))


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    argv = _for_jsonargparse(argv)
    full = _Parser(
        prog=parser.prog, description=parser.description, usage="%(prog)s DATA --out DIR [options]", print_config=None
    )
    full.add_argument("data", nargs="?", metavar="DATA", help="a recording, a folder of them, or a data set's root")
    full.add_argument("--out", required=True, metavar="DIR", help="the run's folder")
    full.add_argument("--recipe", metavar="FILE", help="YAML with any of the settings below; flags override it")
    full.add_argument(
        "--resume", action="store_true", help="continue the run in DIR with its settings, if there is one"
    )
    full.add_settings()

    first = full.parse_args(argv)
    folder = RunFolder(first.out)
    if not folder.checkpoint.exists():
        check_outputs([folder.recipe], [first.recipe])
    base = full.get_defaults()
    for file in filter(None, [folder.recipe if first.resume and folder.recipe.exists() else None, first.recipe]):
        base.update(full.read_file(file))
    args = full.parse_args(argv, base)
    args.path = args.data or args.path
    data, recipe, hardware = full.settings(args)

    report = train(data, args.out, recipe, hardware, args.resume, [TrainingProgress()])
    if report is not None:
        print(format_table(report))
        print(f"The weights are in {args.out}")


def _for_jsonargparse(argv: list[str]) -> list[str]:
    """It wants underscores in flags and lists as JSON, where the other commands take dashes and words."""
    words, out = list(argv), []
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            word = "--" + flag[2:].replace("-", "_")
            words[:0] = [value] * bool(equals)
        out.append(word)
        if word in _LISTS and words[:1] != ["null"]:
            given = list(takewhile(lambda word: not word.startswith("--"), words))
            items = [item.strip() for each in given for item in each.strip("[]").split(",")]
            numbers = "." in word and all(map(str.isdecimal, items))
            words[: len(given)] = [json.dumps(list(map(int, items)) if numbers else items)]
    return out


class TrainingProgress(lightning.Callback):
    """A bar on a terminal, and a line at each checkpoint for logs."""

    def on_train_start(self, trainer: lightning.Trainer, training: Any) -> None:
        left = range(training.steps_done, training.recipe.steps)
        self._bar = track(left, len(left), "training") if trainer.is_global_zero else iter(left)
        self._began = monotonic()
        next(self._bar, None)

    def on_train_batch_end(self, trainer: lightning.Trainer, training: Any, *_: Any) -> None:
        next(self._bar, None)
        if trainer.is_global_zero and training.steps_done % training.recipe.checkpoint_every == 0 and training.latest:
            print(
                f"step {training.steps_done} of {training.recipe.steps}: loss {training.latest['loss/total']:.3f}, "
                f"{monotonic() - self._began:.0f} s, waiting for data {training.latest['waiting_for_data']:.0%}",
                file=sys.stderr,
            )

    def on_exception(self, *_: Any) -> None:
        # Dropping the generator closes the bar, which gives the terminal its cursor back.
        self._bar = iter(())
