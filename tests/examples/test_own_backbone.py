import re
import runpy
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_backbone.py"


def test_the_loss_falls_and_the_stream_answers(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--steps", "10", "--scenes", "1"])
    names = runpy.run_path(str(EXAMPLE))
    first, last = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert last < 0.7 * first
    assert names["found"].shape == names["truth"].shape
