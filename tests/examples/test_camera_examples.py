"""The examples that use cameras."""

import re

import numpy as np
import pytest
import reproject_colmap
from helpers import ROOT, run_python

EXAMPLES = ROOT / "examples"


def figures(pattern, text):
    return [float(x) for x in re.findall(pattern, text)]


def test_colmap_reprojection_matches_opencv(data):
    printed = run_python(EXAMPLES / "reproject_colmap.py", data / "colmap")
    assert printed.startswith("6037 observations")
    assert figures(r"error (\S+)", printed) == pytest.approx([1.15068432773], abs=1e-9)


def test_a_colmap_model_with_an_unobserving_image(tmp_path):
    (tmp_path / "cameras.txt").write_text("1 PINHOLE 640 480 500 400 320 240\n")
    (tmp_path / "points3D.txt").write_text("7 0.2 0.1 1 0 0 0 0\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a.jpg\n\n2 1 0 0 0 0 0 1 1 b c.jpg\n5 5 -1 373 264 7\n")
    assert reproject_colmap.reprojection_errors(tmp_path) == pytest.approx([5])


@pytest.mark.parametrize("name", reproject_colmap.MODELS)
def test_every_colmap_model_projects_as_in_pycolmap(name, tmp_path):
    pycolmap, rng = pytest.importorskip("pycolmap"), np.random.default_rng(0)
    camera = pycolmap.Camera.create_from_model_id(1, getattr(pycolmap.CameraModelId, name), 500.0, 640, 480)
    camera.params = camera.params + rng.uniform(0, 0.05, len(camera.params))
    (tmp_path / "cameras.txt").write_text(f"1 {name} 640 480 {' '.join(map(str, camera.params))}\n")
    points = rng.uniform(-1, 1, (20, 3)) + np.array([0, 0, 3])
    pixels = reproject_colmap.make_camera(*reproject_colmap.read_cameras(tmp_path / "cameras.txt")[1])(points)
    np.testing.assert_allclose(pixels, camera.img_from_cam(points), atol=1e-9)


@pytest.mark.slow
def test_fitting_a_camera_reaches_the_loss_of_plain_torch():
    pytest.importorskip("torch")
    printed = run_python(EXAMPLES / "fit_camera.py", "--points", 500)
    plain, *ours = figures(r"loss (\S+)", printed)
    assert plain < 0.3 and ours == pytest.approx([plain] * 2, rel=1e-2)
    assert len(figures(r"(\S+) ms per step", printed)) == 3
