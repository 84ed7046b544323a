"""Time each way of loading and storing records on this GPU: `python -m asv_bench.gpu_styles`.

Set the winner with, for example, `SMALLMAT_GPU_STYLE=chunk,tile`.
"""

import itertools
import sys

import torch
from triton.testing import do_bench

import smallmat as sm
from smallmat.cuda import _launch as planning
from smallmat.cuda._spec import STYLES, Style

COUNT = 10_000_000
CASES = {
    "matmul 4x4": (sm.matmul, [(COUNT, 4, 4)] * 2),
    "matmul 3x3": (sm.matmul, [(COUNT, 3, 3)] * 2),
    "compose": (sm.compose, [(COUNT, 4, 4)] * 2),
    "transform": (sm.transform_points, [(4, 4), (COUNT, 3)]),
    "project": (sm.project, [(COUNT, 3), (3, 3)]),
    "se3_exp": (sm.se3_exp, [(COUNT, 6)]),
    "se3_log": (sm.se3_log, [(COUNT, 4, 4)]),
}


def share_of_copy(function, tensors):
    function._plans.clear()  # or the launch of the last style would be repeated
    moved = sum(x.nbytes for x in (*tensors, function(*tensors)))
    source = torch.randn(moved // 8, device="cuda")
    target = torch.empty_like(source)
    copy, ours = (
        do_bench(f, rep=20, return_mode="median") for f in (lambda: target.copy_(source), lambda: function(*tensors))
    )
    return copy / ours


def main():
    if not torch.cuda.is_available():
        sys.exit("this needs a CUDA device")
    print(f"{torch.cuda.get_device_name()}: bandwidth as a share of a copy's, {COUNT:,} records")
    for dtype in (torch.float32, torch.float64):
        print(f"{dtype!s:14}" + "".join(f"{name:>12}" for name in CASES))
        inputs = [
            (f, [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]) for f, shapes in CASES.values()
        ]
        for style in itertools.product(STYLES, STYLES):
            planning.style = Style(*style)
            print(f"{','.join(style):14}" + "".join(f"{share_of_copy(*case):12.0%}" for case in inputs), flush=True)


if __name__ == "__main__":
    main()
