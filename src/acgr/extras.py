"""Libraries that are installed only with an extra."""

from importlib import import_module
from typing import Any

from acgr.errors import AcgrError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that names the command to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise AcgrError(f'{purpose} needs {error.name}; in the acgr folder, run: pip install ".[{extra}]"') from error
