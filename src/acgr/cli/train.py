"""`acgr train`: flags and YAML recipes, both derived from the settings' dataclasses."""

import argparse
import re
import sys
from time import monotonic
from typing import Any

import lightning

from acgr.cli.progress import track
from acgr.evaluation.presenting import format_table
from acgr.training import train
from acgr.training.folder import RunFolder
from acgr.training.recipe_files import RecipeParser

_FLAG = re.compile(r"(?<![\w-])--[\w.-]+")


class _Parser(RecipeParser):
    """Shows flags with dashes, as the other commands have them."""

    def format_help(self, *args: Any, **kwargs: Any) -> str:
        return _FLAG.sub(lambda flag: flag[0].replace("_", "-"), super().format_help(*args, **kwargs))


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    argv = [
        _FLAG.sub(lambda flag: "--" + flag[0][2:].replace("-", "_"), word, 1) if word[:2] == "--" else word
        for word in argv
    ]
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
    for action in full._actions:
        if action.dest in ("classes", "sequences", "label_classes"):
            action.help = f"{action.help} Written as [a,b]."

    first = full.parse_args(argv)
    stored = RunFolder(first.out).recipe
    base = full.get_defaults()
    for file in filter(None, [stored if first.resume and stored.exists() else None, first.recipe]):
        base.update(full.read_file(file))
    args = full.parse_args(argv, base)
    args.path = args.data or args.path
    data, recipe, hardware = full.settings(args)

    report = train(data, args.out, recipe, hardware, args.resume, [TrainingProgress()])
    if report is not None:
        print(format_table(report))
        print(f"The weights are in {args.out}")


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
                f"{monotonic() - self._began:.0f} s",
                file=sys.stderr,
            )

    def on_exception(self, *_: Any) -> None:
        # Dropping the generator closes the bar, which gives the terminal its cursor back.
        self._bar = iter(())
