"""`warmup` of users' functions. What it leaves in the cache is tested in cpu/test_cache.py."""

import smallmat as sm


def test_a_parameter_named_parents_does_not_make_a_tree():
    @sm.fuse
    def mean(parents: sm.Vec2) -> sm.Scalar:
        return parents.sum() / 2

    sm.warmup(mean, dtypes=["float64"])
    assert mean([1, 3]) == 2
