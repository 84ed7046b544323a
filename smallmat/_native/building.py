"""Having Numba compile the native entry, which takes seconds, in a process of its own where one can run."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from typing import BinaryIO

from .._core.locking import building, uninterrupted
from ..cpu import _cache as cache
from ..cpu import _machine as machine
from .capi import ENTRY_KEY, ENTRY_NEEDS, Unavailable, keep_forever

# On Windows the child needs a console of its own, or else the user's Ctrl-C would reach it.
_CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0) | getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0)


def _llvm_ir(name: str) -> str:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        raise Unavailable("NUMBA_DISABLE_JIT is set")
    try:
        from .entry.compiling import llvm_ir

        return llvm_ir(name)
    except Exception as error:  # A Numba that does not suit NumPy, or whose internals have changed, may raise anything.
        raise Unavailable(f"Numba failed with {type(error).__name__}: {error}") from error


def compile_here() -> bytes:
    with uninterrupted():
        name = machine.symbol_for(ENTRY_KEY)
        text = _llvm_ir(name)  # This takes Numba's lock, so ours must not be held.
        with building:
            text = machine.optimised(text, name)
            # A call into Numba's own library would crash a process that has not loaded it.
            if foreign := set(re.findall(r"^declare .*?@(?!llvm\.)(\w+)", text, re.MULTILINE)) - set(ENTRY_NEEDS):
                raise Unavailable(f"this Numba compiled it with calls to {', '.join(sorted(foreign))}")
            return machine.compile_and_keep(ENTRY_KEY, text)


def compile_to_standard_output() -> None:
    with contextlib.suppress(AttributeError, OSError):
        os.nice(10)
    try:
        code = machine.cached_code(ENTRY_KEY) or compile_here()
    except Unavailable as error:
        sys.exit(" ".join(str(error).split()))
    sys.stdout.buffer.write(cache.sealed(machine.symbol_for(ENTRY_KEY), code))


def has_interpreter() -> bool:
    """In a frozen or embedded Python, the executable is the user's own program."""
    return not getattr(sys, "frozen", False) and os.path.basename(sys.executable or "").lower().startswith("python")


class Child:
    """A process that compiles the entry. It shares no pipe or terminal with this one.

    A child that holds the cache's claim finishes even if this process exits, or else short scripts would never find
    the entry in the cache. Any other is of no use to later processes, and ends with this one.
    """

    def __init__(self, claim: BinaryIO | None) -> None:
        """Raises OSError where no process can be started."""
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        code = f"import sys; sys.path[:] = {path!a}; import {__name__} as m; m.compile_to_standard_output()"
        self.parent = os.getpid()
        self._output, self._errors = (keep_forever(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self._process = keep_forever(
            subprocess.Popen(
                [sys.executable, "-c", code],
                stdin=claim or subprocess.DEVNULL,  # So the claim lasts exactly as long as the child.
                stdout=self._output,
                stderr=self._errors,
                env={name: value for name, value in os.environ.items() if name != "NUMBA_DISABLE_JIT"},
                start_new_session=True,
                creationflags=_CREATION_FLAGS,
            )
        )
        if claim is None:
            atexit.register(self._stop)

    def _stop(self) -> None:
        if self.parent == os.getpid():
            self._process.kill()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def result(self) -> bytes | None:
        """The entry's code, or None if the child was killed. Raises `Unavailable` if it failed of its own accord."""
        with self._output as output, self._errors as errors:
            output.seek(0)
            errors.seek(0)
            code, complaints = cache.unsealed(machine.symbol_for(ENTRY_KEY), output.read()), errors.read().splitlines()
        if code is None and complaints and self._process.returncode in (0, 1):  # It is 0 where SIGCHLD is ignored.
            raise Unavailable(complaints[-1].decode(errors="replace"))
        return code
