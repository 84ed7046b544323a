"""Robots for the tests to read, and Pinocchio's view of them."""

import io

import numpy as np
import pytest

import smallmat as sm

FRAMES = ("local", "world_aligned", "world")


def joint(name, kind, parent, child, inside=""):
    return f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>{inside}</joint>'


def urdf(links, *joints):
    """`links` are names, or map each name to what is inside its tag."""
    tags = (f'<link name="{name}">{links[name] if isinstance(links, dict) else ""}</link>' for name in links)
    return '<robot name="r">' + "".join(tags) + "".join(joints) + "</robot>"


def inertial(mass, xyz=(0, 0, 0), rpy=(0, 0, 0), tensor=((0, 0, 0),) * 3):
    moments = " ".join(f'i{"xyz"[i]}{"xyz"[j]}="{tensor[i][j]}"' for i in range(3) for j in range(i, 3))
    return f'<inertial>{origin(xyz, rpy)}<mass value="{mass}"/><inertia {moments}/></inertial>'


def origin(xyz, rpy):
    return f'<origin xyz="{" ".join(map(str, xyz))}" rpy="{" ".join(map(str, rpy))}"/>'


def random_inertia(rng):
    """The arguments of `inertial`, for a tensor that is full and also turned."""
    points = rng.normal(0, 0.1, (5, 3))
    tensor = (points**2).sum() * np.eye(3) - points.T @ points
    return rng.uniform(0.5, 2), rng.uniform(-0.3, 0.3, 3), rng.uniform(-3, 3, 3), tensor


def read(text, **links):
    return sm.Robot.from_urdf(io.StringIO(text), **links)


LIMIT = '<limit lower="-1" upper="2" effort="1" velocity="1"/>'
INERTIAS = {name: random_inertia(np.random.default_rng(ord(name))) for name in "gfedcba"}
# A child comes before its parent, and siblings are not in the order of their names.
BRANCHED = urdf(
    {name: inertial(*inertia) for name, inertia in INERTIAS.items()},
    joint("wrist", "revolute", "c", "d", '<origin xyz="0 .3 .1" rpy="1 -2 .4"/><axis xyz="2 -1 2"/>' + LIMIT),
    joint("waist", "revolute", "a", "b", '<origin xyz=".1 .2 .3" rpy="0 0 .5"/><axis xyz="0 0 -1"/>' + LIMIT),
    joint("mount", "fixed", "b", "c", '<origin xyz=".5 0 0" rpy="1.5707963267948966 0 .2"/>'),
    joint("boom", "prismatic", "b", "f", '<origin rpy=".3 .2 .1"/><axis xyz="0 .6 .8"/>' + LIMIT),
    joint("finger", "revolute", "d", "e", '<origin xyz="0 0 .2"/>' + LIMIT),
    joint("camera", "fixed", "f", "g", '<origin xyz="0 1 0"/>'),
)
ROBOT = read(BRANCHED)


class Pinocchio:
    """Takes our `q`, and gives our columns. `mimics` maps a joint to its leader."""

    def __init__(self, text, robot, mimics=None):
        self.pin = pytest.importorskip("pinocchio")
        self.model = self.pin.buildModelFromXML(text)
        self.state = self.model.createData()
        leaders = [(mimics or {}).get(name, name) for name in self.model.names[1:]]
        self.spread = np.array([[leader == name for name in robot.joint_names] for leader in leaders], float)

    def frame(self, link):
        return self.model.getFrameId(link, self.pin.FrameType.BODY)

    def poses(self, q, links):
        self.pin.framesForwardKinematics(self.model, self.state, self.spread @ q)
        return np.array([self.state.oMf[self.frame(link)].homogeneous for link in links])

    def jacobian(self, q, link, frame):
        reference = getattr(self.pin, {"world_aligned": "LOCAL_WORLD_ALIGNED"}.get(frame, frame.upper()))
        J = self.pin.computeFrameJacobian(self.model, self.state, self.spread @ q, self.frame(link), reference)
        return J @ self.spread

    def inverse_dynamics(self, q, v, a):
        return self.spread.T @ self.pin.rnea(self.model, self.state, *(self.spread @ x for x in (q, v, a)))

    def mass_matrix(self, q):
        upper = np.triu(self.pin.crba(self.model, self.state, self.spread @ q))
        return self.spread.T @ (upper + np.triu(upper, 1).T) @ self.spread


def positions(robot, count, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, (count, len(robot.joint_names))).astype(dtype)


def sliders(second, third):
    mimics = ("", f'<mimic joint="1" {second}/>', f'<mimic joint="2" {third}/>')
    return urdf("abcd", *(joint(k + 1, "prismatic", *"abcd"[k : k + 2], mimic) for k, mimic in enumerate(mimics)))


def chain(count):
    """Joints in a row with no special axes. Every seventh slides, and every tenth is fixed."""
    rng, joints = np.random.default_rng(0), []
    for k in range(1, count + 1):
        inside = origin(*rng.uniform(-0.3, 0.3, (2, 3))) + '<axis xyz="{} {} {}"/>'.format(*rng.normal(size=3)) + LIMIT
        joints.append(
            joint(f"j{k}", "fixed" if k % 10 == 0 else "revolute" if k % 7 else "prismatic", k - 1, k, inside)
        )
    return urdf({k: inertial(*random_inertia(rng)) for k in range(count + 1)}, *joints)


def mimicking(text, name, leader, multiplier=1, offset=0):
    start = text.index("</joint>", text.index(f'<joint name="{name}"'))
    return f'{text[:start]}<mimic joint="{leader}" multiplier="{multiplier}" offset="{offset}"/>{text[start:]}'
