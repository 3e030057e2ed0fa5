"""The results that a study keeps between calls."""

import json
from pathlib import Path
from typing import Any

from acgr.errors import InputError
from acgr.files import atomic_write

RESULTS_VERSION = 1


def write_text(file: Path, text: str) -> None:
    with atomic_write(file) as scratch:
        scratch.write_text(text, "utf-8")


def write_results(file: Path, results: dict[str, Any]) -> None:
    write_text(file, json.dumps({**results, "version": RESULTS_VERSION}, indent=2) + "\n")


def read_results(file: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not file.exists():
        return {}
    try:
        results = json.loads(file.read_bytes())
        newer = results["version"] > RESULTS_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file}: is damaged; delete it, and it will be made again") from None
    if newer:
        raise InputError(f"{file}: has version {results['version']}, and this acgr reads version {RESULTS_VERSION}")
    return results
