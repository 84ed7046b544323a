"""`python -m smallmat`: show the installation, or fill or clear the kernel cache."""

import argparse
import importlib.metadata
import io
import platform
import sys
import time

import smallmat

from ._api.warmup import built_in_functions, warm_each
from ._dispatch import checking
from ._native import loading
from .cpu import _cache as cache
from .cpu import _machine as machine
from .cuda._support import has_triton

_VECTOR_FEATURES = ("sse2", "sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _torch_paths(has_entry: bool) -> dict[str, str]:
    import torch

    from ._frontends.torch import native, private

    if not private.has("kernels"):
        return {"torch calls": "plain torch operations (this torch lacks a private name)"}
    is_native = has_entry and native.tensor_code(torch.zeros(1)) is not None
    cuda = "no device"
    if torch.cuda.is_available():
        cuda = f"{'Triton' if has_triton() else 'plain torch'} on {torch.cuda.get_device_name()}"
    return {"torch calls": "native entry" if is_native else "Python path", "CUDA calls": cuda}


def _cache_summary() -> str:
    entries = cache.entries()
    return f"{cache.folder()} ({len(entries)} entries, {sum(size for _, size, _ in entries) / 2**20:.1f} MB)"


def _show() -> None:
    target = machine.host()
    features = [name for name in _VECTOR_FEATURES if f"+{name}" in target.features.split(",")]
    has_entry = not checking.ENABLED and loading.entry_address(wait=True) != 0
    rows = {
        "smallmat": smallmat.__version__,
        "Python": platform.python_version(),
        **{name: _version(name) or "not installed" for name in ("numpy", "numba", "llvmlite", "torch", "triton")},
        "CPU": f"{target.cpu} ({' '.join(features) or 'baseline'}), {8 * target.vector_bytes}-bit kernels"
        + ", or 512 for long formulas" * target.has_wider_vectors,
        "threads": smallmat.get_num_threads(),
        "NumPy calls": "native entry" if has_entry else "Python path",
        **(_torch_paths(has_entry) if _version("torch") else {}),
        "cache": _cache_summary(),
    }
    for name, value in rows.items():
        print(f"{name:12} {value}")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe's encoding may lack letters of the cache's path.
        sys.stdout.reconfigure(errors="backslashreplace")
    known = {f.__name__: f for f in built_in_functions()}
    parser = argparse.ArgumentParser("python -m smallmat", description="With no command, show versions and paths.")
    commands = parser.add_subparsers(dest="command")
    fill = commands.add_parser("warmup", help="compile kernels into the cache")
    fill.add_argument("functions", nargs="*", metavar="FUNCTION", help="default: all")
    fill.add_argument("--dtypes", nargs="+", choices=["float32", "float64"], default=["float32", "float64"])
    fill.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    fill.add_argument("--backward", action="store_true", help="also the gradients, which needs torch")
    commands.add_parser("clear", help="delete the cached kernels")
    args = parser.parse_args()

    if args.command == "clear":
        cache.clear()
    elif args.command == "warmup":
        if unknown := [name for name in args.functions if name not in known]:
            parser.error(f"no function named {', '.join(unknown)}; choose from {', '.join(known)}")
        chosen, start = [known[name] for name in args.functions or known], time.monotonic()
        try:
            for count, f in enumerate(warm_each(chosen, args.dtypes, args.device, args.backward), 1):
                print(f"[{count}/{len(chosen)}] {f.__name__} ({time.monotonic() - start:.1f} s)", flush=True)
        except ValueError as error:
            parser.error(str(error))
        if not cache.entries():
            sys.exit(f"nothing could be written to {cache.folder()}; set SMALLMAT_CACHE_DIR to a writeable folder")
    if args.command:
        print(f"cache: {_cache_summary()}")
    else:
        _show()


if __name__ == "__main__":
    main()
