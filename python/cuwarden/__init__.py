"""`cuwarden run` for a Python process that is already running, such as a notebook's kernel or a Ray worker."""

from __future__ import annotations

import os

from . import notebook
from .session import Error, Session, is_supervised

__all__ = ["Error", "enable"]


def enable(**options: str | int | bool | os.PathLike[str] | None) -> None:
    """Explains any GPU fault or hang in this process, and in those that it starts from now on.

    Call it before CUDA starts; importing PyTorch, JAX or CuPy first is fine. It does nothing in a process that is
    already supervised.

    Args:
        options: those of `cuwarden run`, such as `guard=True`, `hang_timeout="30s"` or `out="incident"`.

    Raises:
        Error: if CUDA has started, there is no driver, or an option is invalid.
    """
    if is_supervised():
        return
    arguments = [
        "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value is not None and value is not False
    ]
    if shell := notebook.get_current_shell():
        notebook.start_session(shell, arguments)
    else:
        Session(arguments)
