"""Draw the manual's pictures from the variables that its pages leave behind: `python docs/draw.py`."""

import re
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from PIL import Image

import smallmat as sm

DOCS = Path(__file__).parent


def panels(figure, *titles):
    row = figure.subplots(1, len(titles), sharex=True, sharey=True, squeeze=False)[0]
    for axes, title in zip(row, titles):
        axes.set(title=title, aspect="equal")
    return row


def frames(figure, world_from_robot, world_from_lidar, path, **_):
    (axes,) = panels(figure, "Seen from above, with x axes red and y axes green")
    named = {"world": np.eye(4), "robot": world_from_robot, "lidar": world_from_lidar}
    for poses, length, alpha in ((path[1:], 0.3, 0.35), (np.array([*named.values()]), 0.55, 1)):
        for column, colour in enumerate(("tab:red", "tab:green")):
            arrows = (*poses[:, :2, 3].T, *(length * poses[:, :2, column]).T)
            axes.quiver(*arrows, color=colour, alpha=alpha, scale=1, scale_units="xy", width=0.006)
    for name, pose in named.items():
        axes.annotate(name, pose[:2, 3], (6, -11), textcoords="offset points")
    axes.annotate("path", path[7, :2, 3], (-24, 10), textcoords="offset points", color="grey")
    axes.set(xlim=(-3, 4), ylim=(-0.4, 3.5))


def icp(figure, src, dst, T, **_):
    figure.set_figheight(2.2)
    for axes, moved in zip(panels(figure, "Before", "After"), (src, sm.transform_points(T, src))):
        for cloud, label in ((dst, "target"), (moved, "source")):
            axes.plot(*cloud[abs(cloud[:, 1]) < 0.2, ::2].T, ".", markersize=1.5, label=label)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=6, frameon=False)


def ransac(figure, src, dst, inliers, **_):
    lines = np.stack([src[:, :2], dst[:, :2]], axis=1)
    titles = f"All {len(src)} matches", f"The {inliers.sum()} inliers"
    for axes, shown, colour in zip(panels(figure, *titles), (lines, lines[inliers]), ("grey", "tab:green")):
        axes.add_collection(LineCollection(shown, colors=colour, linewidths=0.5))
        axes.autoscale()


def splatting(figure, pixels, covariances, **_):
    (axes,) = panels(figure, "Each ellipse reaches two standard deviations")
    values, vectors = sm.eigh(covariances[:150].detach().numpy())
    for k, (centre, variances, (x, y)) in enumerate(zip(pixels.tolist(), values, vectors[..., 0])):
        angle = np.degrees(np.arctan2(y, x))
        axes.add_patch(Ellipse(centre, *4 * np.sqrt(variances), angle=angle, color=f"C{k}", alpha=0.5, linewidth=0))
    axes.set(xlim=(0, 640), ylim=(480, 0))


def skinning(figure, vertices, bent, first, weights, **_):
    for axes, mesh in zip(panels(figure, "At rest, coloured by joint", "Bent"), (vertices, bent)):
        axes.scatter(*mesh[:, :2].T, c=first + weights, s=3)


def depth_warp(figure, src_image, dst_image, src_depth, warp, **_):
    figure.set_figheight(2.1)
    rebuilt, inside = warp(src_depth)
    images = src_image, dst_image, rebuilt.where(inside, np.nan)
    for axes, image in zip(panels(figure, "First camera", "Second camera", "First, rebuilt"), images):
        axes.imshow(image[0, 0].numpy())
        axes.set(xticks=[], yticks=[])


def trajectory(figure, reference, estimate, aligned, absolute_rms, **_):
    titles = "As estimated", f"Aligned: absolute error {absolute_rms:.2f} m"
    for axes, poses in zip(panels(figure, *titles), (estimate, aligned)):
        axes.plot(*reference[:, :2, 3].T, "--", color="grey", label="truth")
        axes.plot(*poses[:, :2, 3].T, label="estimate")
    axes.legend(frameon=False)


PICTURES = {"tutorial.md": frames} | {
    f"recipes/{picture.__name__}.md": picture for picture in (icp, ransac, splatting, skinning, depth_warp, trajectory)
}


def run_page(page):
    """The variables that a page's Python blocks define, when they are run in order."""
    names = {"__name__": "manual"}
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)), page, "exec"), names)
    return names


def draw(picture, names, folder):
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    picture(figure, **names)
    path = folder / f"{picture.__name__}.png"
    figure.savefig(path, dpi=90, bbox_inches="tight")
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    for page, picture in PICTURES.items():
        draw(picture, run_page(DOCS / page), DOCS / "pictures")
