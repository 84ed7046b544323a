"""Recover a camera's pose from 2D-3D matches with an nn.Module: in plain torch, with smallmat, and compiled."""

import argparse
import statistics
import time

import torch

import smallmat as sm


class Camera(torch.nn.Module):
    def __init__(self, K):
        super().__init__()
        self.twist = torch.nn.Parameter(torch.zeros(6))
        self.register_buffer("K", K)

    def forward(self, points):
        return sm.project(points, self.K, cam_from_world=sm.se3_exp(self.twist), fill=0.0)


class PlainCamera(Camera):
    def forward(self, points):
        v, w = self.twist[:3], self.twist[3:]
        eye, squared = torch.eye(3), w @ w + 1e-12
        angle, hat = squared.sqrt(), torch.linalg.cross(eye, w.expand(3, 3))
        a, b = torch.sinc(angle / torch.pi), torch.sinc(angle / (2 * torch.pi)) ** 2 / 2
        c = torch.where(squared < 0.01, 1 / 6 - squared / 120, (1 - a) / squared)
        R, V = eye + a * hat + b * hat @ hat, eye + b * hat + c * hat @ hat
        image = (points @ R.T + V @ v) @ self.K.T
        return image[:, :2] / image[:, 2:]


def train(model, points, pixels, steps):
    """The final loss, and the median time of a step."""
    optimiser, times = torch.optim.Adam(model.parameters(), lr=0.02, betas=(0.9, 0.99)), []
    for _ in range(steps):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(points), pixels)
        loss.backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
    return loss.item(), statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=400)
    args = parser.parse_args()
    if min(args.points, args.steps) < 1:
        parser.error("--points and --steps take positive numbers")

    torch.manual_seed(0)
    K, truth = (
        torch.tensor([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]),
        torch.tensor([0.3, -0.2, 0.4, 0.1, -0.2, 0.15]),
    )
    points = torch.rand(args.points, 3) * 4 + torch.tensor([-2, -2, 3])
    pixels = sm.project(points, K, cam_from_world=sm.se3_exp(truth)) + 0.5 * torch.randn(args.points, 2)
    models = {
        "plain torch": PlainCamera(K),
        "smallmat": Camera(K),
        "compiled": torch.compile(Camera(K), fullgraph=True),
    }
    for name, model in models.items():
        loss, seconds = train(model, points, pixels, args.steps)
        distance, _ = sm.pose_error(sm.se3_exp(model.twist.detach()), sm.se3_exp(truth))
        print(f"{name:12} loss {loss:.5f} px^2, off by {distance:.5f} m, {seconds * 1e3:.2f} ms per step")


if __name__ == "__main__":
    main()
