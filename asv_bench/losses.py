"""The rows of a run in which smallmat loses, and what is known of why."""

import re

LEVEL = 1.1  # Up to this ratio a race is a draw.
# The first pattern that is found in "contest | rival" gives the reason. A yardstick counts only if it is named here.
_REASONS = {
    r"PyGLM|^one .*numpy-quaternion": "The rival keeps small objects of its own, whereas we create a NumPy array for "
    "the result. Use `out=`, or call us [inside `@njit`](fuse.md#inside-numbanjit).",
    r"^frame-aligned.*Warp": "The loss is small, so most of our time goes on torch's autograd and on indexing tensors, "
    "which Warp's kernels do without.",
    r"torch\.mm$": "Autograd and compiled graphs reach our kernels through a Python function, while `torch.mm` stays "
    "in C++.",
    r"^chamfer.*pykdtree": "`reduced` looks at every pair, whereas a tree looks at few. The tree gains as clouds grow.",
    r"cv2\.transform|^quat_to_matrix": "Both sides mostly move memory.",
    r"^vmap": "Each nested transform is unwrapped in Python. Pass the whole batch to the function, or use `jacobian`.",
    r"^fused.*plain torch": "The function does next to no arithmetic. torch returns a view, where we write a result.",
    r"fortran|permuted": "The result is in C order, so the records are read from many distant places.",
    r"pandas|xarray": "Such objects are converted in Python before each call.",
    r"the Python path": "Calls are checked in Python until the native entry is built, which on an empty cache takes "
    "the first seconds of a process.",
    r"^start-up, warm": "smallmat's own modules are imported as well as NumPy's.",
    r"^first call, ": "A function is compiled when it is first used, and [then cached](deployment.md).",
}


def losses(rows):
    """The worst row for each reason, and every other loss to a rival that does the same work, with no reason."""
    worst = {}
    for row in sorted((row for row in rows if row.get("ratio", 0) > LEVEL), key=lambda row: row["ratio"]):
        text = f"{row['contest']} | {row['rival']}"
        reason = next((reason for pattern, reason in _REASONS.items() if re.search(pattern, text)), "")
        if reason or row["is_peer"]:
            worst[reason or row["contest"]] = row, reason
    return sorted(worst.values(), key=lambda loss: (not loss[0]["is_peer"], -loss[0]["ratio"]))
