"""Having Numba compile the native entry, which takes seconds, in a process of its own where one can run."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import tempfile

from .._core.locking import building, uninterrupted
from ..cpu import _cache as cache
from ..cpu import _machine as machine
from .capi import ENTRY_KEY, ENTRY_NEEDS, keep_forever


def compile_here() -> bytes | None:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return None
    with uninterrupted():
        from .entry.compiling import llvm_ir

        name = machine.symbol_for(ENTRY_KEY)
        text = llvm_ir(name)  # this takes Numba's lock, so ours must not be held
        with building:
            text = machine.optimised(text, name)
            # A call into Numba's own library would crash a process that has not loaded it.
            is_closed = set(re.findall(r"^declare .*?@(?!llvm\.)(\w+)", text, re.MULTILINE)) <= set(ENTRY_NEEDS)
            return machine.compile_and_keep(ENTRY_KEY, text) if is_closed else None


def compile_to_standard_output() -> None:
    with contextlib.suppress(AttributeError, OSError):
        os.nice(10)
    sys.stdout.buffer.write(cache.sealed(machine.symbol_for(ENTRY_KEY), compile_here() or b""))


class Child:
    """It shares no pipe or terminal with this process, and finishes filling the cache even if this one exits."""

    def __init__(self) -> None:
        """Raises OSError where no child can run."""
        # In a frozen or embedded Python, the executable is the user's own program.
        if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").lower().startswith("python"):
            raise OSError("no interpreter to start")
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        code = f"import sys; sys.path[:] = {path!r}; import {__name__} as m; m.compile_to_standard_output()"
        self.parent = os.getpid()
        self._output = keep_forever(tempfile.TemporaryFile())  # noqa: SIM115 (`result` closes it)
        self._process = keep_forever(
            subprocess.Popen(
                [sys.executable, "-c", code],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name != "NUMBA_DISABLE_JIT"},
                start_new_session=True,
            )
        )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def result(self) -> bytes | None:
        with self._output as output:
            output.seek(0)
            return cache.unsealed(machine.symbol_for(ENTRY_KEY), output.read())
