"""Other projects' torch code, fused as it stands, gives the values, dtypes and gradients that it gives eagerly."""

import pytest

from call_table.other_projects import FUNCTIONS

torch = pytest.importorskip("torch")

QUICK = ("quaternion_to_axis_angle", "unitquat_to_euler", "_fully_fused_projection", "batch_rodrigues")


def outcome(row, f, dtype):
    """The results, and the gradients of a random mix of them."""
    arrays = [torch.tensor(x, dtype=dtype, requires_grad=True) for x in row.arrays(7)]
    returned = row.call(f, arrays)
    results = returned if isinstance(returned, tuple) else (returned,)
    generator = torch.Generator().manual_seed(0)
    floats = [x for x in results if x is not None and x.requires_grad]
    loss = sum((x * torch.rand(x.shape, generator=generator, dtype=torch.float64)).sum() for x in floats)
    return returned, torch.autograd.grad(loss, arrays, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize(
    ("row", "dtype"),
    [
        pytest.param(
            row,
            dtype,
            id=f"{row.module.partition('.')[0]}-{row.name}-{dtype}",
            marks=[] if row.name in QUICK and dtype == "float64" else [pytest.mark.slow],
        )
        for row in FUNCTIONS
        for dtype in ("float64", "float32")
    ],
)
def test_a_function_fuses_with_shapes_alone(row, dtype):
    pytest.importorskip(row.module)
    tolerance, dtype = 1e-9 if dtype == "float64" else 2e-4, getattr(torch, dtype)
    found, expected = outcome(row, row.fused(), dtype), outcome(row, row.function(), dtype)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
