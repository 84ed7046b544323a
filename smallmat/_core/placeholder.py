"""What `take` accepts in place of an array."""


class Placeholder:
    """It has the shape of an array whose values come later, as those of an `Unknown` do."""

    shape: tuple[int, ...]
