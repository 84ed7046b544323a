"""The URDF files that a `Robot` reads, and those that it refuses."""

import io
import re

import numpy as np
import pytest
from helpers import assert_close
from robot_samples import BRANCHED, LIMIT, ROBOT, joint, positions, read, sliders, urdf

import smallmat as sm


def assert_is_the_sample(robot):
    q = positions(ROBOT, 1)[0]
    assert (robot.link_names, robot.joint_names) == (ROBOT.link_names, ROBOT.joint_names)
    assert_close((robot.origins, robot.lower, robot.upper), (ROBOT.origins, ROBOT.lower, ROBOT.upper))
    assert_close(robot.mass_matrix(q), ROBOT.mass_matrix(q))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + BRANCHED.encode(),
        ('<?xml version="1.0" encoding="UTF-16"?>' + BRANCHED).encode("utf-16"),
        ('\n <?xml version="1.0" encoding="windows-1252"?><!-- 90° -->' + BRANCHED).encode("cp1252"),
        BRANCHED.replace("><", ">\r\n\t<").replace(".1 .2", " 1e-1\r\n+.2").encode(),
        BRANCHED.replace("<robot", '<robot xmlns="urn:urdf" xmlns:xacro="urn:xacro"').encode(),
        BRANCHED.replace("</robot>", "<gazebo><sensor:camera file='$(find x)'/></gazebo></robot>").encode(),
        BRANCHED.replace("</robot>", "<transmission><joint name='waist'/></transmission></robot>").encode(),
        BRANCHED.replace('rpy="0 0 .5"', f'quat_xyzw="0 0 {np.sin(0.25)} {np.cos(0.25)}"').encode(),
    ],
    ids=["bom", "utf-16", "code page", "spacing", "namespaces", "gazebo", "transmission", "quaternion"],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "robot.urdf").write_bytes(saved)
    assert_is_the_sample(sm.Robot.from_urdf(tmp_path / "robot.urdf"))


def before_origins(text):
    return BRANCHED.replace("<origin", text + "<origin")


DECLARATION = '<?xml version="1.0"?>'
FORGIVEN = {
    "dashes in comments": before_origins("<!-- a -- b -->").encode(),
    "a rule of dashes": before_origins("<!--- a --->").encode(),
    "hundreds of them": before_origins("<!----- -- ---->" * 50).encode(),
    "a tag in a comment": before_origins('<!-- <origin xyz="9 9 9"/> -->').encode(),
    "latin-1 in a comment": (DECLARATION + before_origins("<!-- 90° -->")).encode("latin-1"),
    "latin-1 in a name": (DECLARATION + BRANCHED.replace('"r"', '"Müller"')).encode("latin-1"),
    "a comment first": ("<!-- licence -->\n" + DECLARATION + BRANCHED).encode(),
    "a comment after a bom": ("<!-- licence -->\n" + DECLARATION + BRANCHED).encode("utf-8-sig"),
    "unquoted": ("<?xml version=1.0 ?>" + BRANCHED).encode(),
    "ampersands": BRANCHED.replace('"r"', '"R&D & co"').replace("</robot>", "<gazebo>a && b</gazebo></robot>").encode(),
    "gb2312": ('<?xml version="1.0" encoding="gb2312"?>' + BRANCHED.replace('"r"', '"机械臂"')).encode("gb2312"),
    "an unknown encoding": ('<?xml version="1.0" encoding="ANSI"?>' + BRANCHED).encode(),
    "text at the end": (BRANCHED + "\n$ exit\0").encode(),
    "a prefix on every tag": re.sub("(</?)", r"\1u:", BRANCHED).encode(),
    "an axis with rpy": BRANCHED.replace("<axis", '<axis rpy="0 0 0"').encode(),
    "tags of other tools": BRANCHED.replace("</joint>", '<dynamics damping="1"/><drake:rotor/></joint>').encode(),
    "a tag twice": BRANCHED.replace(LIMIT, 2 * LIMIT).encode(),
}


@pytest.mark.parametrize("how", FORGIVEN)
def test_what_ros_forgives(how):
    assert_is_the_sample(sm.Robot.from_urdf(io.BytesIO(FORGIVEN[how])))


def test_names_keep_their_letters():
    text = '<?xml version="1.0" encoding="gb2312"?>' + urdf("座臂", joint("肩", "continuous", "座", "臂"))
    assert read(text).link_names == sm.Robot.from_urdf(io.BytesIO(text.encode("gb2312"))).link_names == ("座", "臂")


@pytest.mark.parametrize("how", ["dashes in comments", "a comment first", "unquoted", "ampersands", "gb2312"])
def test_a_file_that_is_cut_short_anywhere_is_an_error(how):
    for end in [*range(0, len(FORGIVEN[how]), 7), *range(-12, 0)]:
        with pytest.raises(ValueError, match="not well-formed"):
            sm.Robot.from_urdf(io.BytesIO(FORGIVEN[how][:end]))


@pytest.mark.parametrize(
    ("inside", "limits"),
    [('upper="1"', [0, 1]), ('lower="-1"', [-1, 0]), ("", [-np.inf, np.inf]), ('lower="-inf" upper="2"', [-np.inf, 2])],
)
def test_a_bound_that_stands_alone_is_paired_with_zero(inside, limits):
    robot = read(urdf("ab", joint("j", "revolute", "a", "b", f'<limit {inside} effort="1" velocity="1"/>')))
    assert [*robot.lower, *robot.upper] == limits


BAD_FILES = {
    "not well-formed XML .*line 1": BRANCHED[:-3],
    "starts with <sdf>": "<sdf/>",
    "no <link>": "<robot/>",
    "<xacro:include>.*run xacro": BRANCHED.replace("</robot>", '<xacro:include filename="x"/></robot>'),
    r"\{pi\}.*run xacro": BRANCHED.replace("0 0 .5", "0 0 ${pi}"),
    "entity 'x'": '<!DOCTYPE robot [<!ENTITY x "y">]>' + BRANCHED,
    "'waist' has <origin rpy='0 0 0,5'>": BRANCHED.replace("0 0 .5", "0 0 0,5"),
    "'waist' has <origin rpy='0 0 nan'>": BRANCHED.replace("0 0 .5", "0 0 nan"),
    "'waist' has <origin rpy='0 .5'>": BRANCHED.replace("0 0 .5", "0 .5"),
    "'waist' has a zero <axis": BRANCHED.replace("0 0 -1", "0 0 0"),
    "'boom' has type 'screw'": BRANCHED.replace("prismatic", "screw"),
    "'boom' has no <child link": BRANCHED.replace('<child link="f"/>', ""),
    "'boom' names the unknown link 'z'": BRANCHED.replace('<child link="f"/>', '<child link="z"/>'),
    "two joints are named 'boom'": BRANCHED.replace("wrist", "boom"),
    "two links are named 'a'": urdf("aa"),
    "no joint connects the links 'a' and 'b'": urdf("ab"),
    "cycle above link 'b'": urdf("abc", joint(1, "fixed", "b", "c"), joint(2, "fixed", "c", "b")),
    "'b' is the child of two joints": urdf("ab", joint(1, "fixed", "a", "b"), joint(2, "fixed", "a", "b")),
    "'2' mimics the unknown joint '9'": sliders("", "").replace('joint="1"', 'joint="9"'),
    "'2' mimics itself": sliders("", "").replace('joint="1"', 'joint="3"'),
    "well-formed XML .*mismatch": BRANCHED.replace('"0 1 0"/>', '"0 1 0">'),
    "well-formed XML .*mismatch: origin": "<?xml version=1.0?>" + BRANCHED.replace('"0 1 0"/>', '"0 1 0">'),
    "not in the encoding that it declares": '<?xml version="1.0" encoding="ascii"?>' + BRANCHED.replace("</r", "é</r"),
    "encoding that it declares, utf-16; declare": '<?xml version="1.0" encoding="utf-16"?>' + BRANCHED,
    "well-formed XML .*line 4": "\n<!--\n-->\n" + BRANCHED.replace('" rpy="0 0 .5', '"rpy="0 0 .5'),
    "well-formed XML .*xyz redefined": BRANCHED.replace('rpy="0 0 .5"', 'xyz="0 0 .5"'),
    "well-formed XML .*no name": BRANCHED.replace('"r"', f'"{"& " * 200}"').replace('"0 1 0"/>', '"0 1 0">'),
    "'waist' has RPY= in its <origin>, but no rpy=": BRANCHED.replace('rpy="0 0 .5"', 'RPY="0 0 .5"'),
    "'waist' has quat= in its <origin>": BRANCHED.replace('rpy="0 0 .5"', 'quat="0 0 1 0"'),
    "'camera' has <Origin> in <joint>": BRANCHED.replace('<origin xyz="0 1 0"', '<Origin xyz="0 1 0"'),
    "'camera' has <orgin> in <joint>": BRANCHED.replace('<origin xyz="0 1 0"', '<orgin xyz="0 1 0"'),
    "'camera' has <pose> in <joint>": BRANCHED.replace('<origin xyz="0 1 0"/>', "<pose>0 1 0 0 0 0</pose>"),
    "'camera' has <origin> in <child>": BRANCHED.replace(
        '"g"/><origin xyz="0 1 0"/>', '"g"><origin xyz="0 1 0"/></child>'
    ),
    "'camera' has two <origin> that differ": BRANCHED.replace(
        '<origin xyz="0 1 0"/>', '<origin/><origin xyz="0 1 0"/>'
    ),
    "'waist' has the text '0 1 0' in its <axis>": BRANCHED.replace('<axis xyz="0 0 -1"/>', "<axis>0 1 0</axis>"),
    "'waist' has <xyz> in its <axis>": BRANCHED.replace('<axis xyz="0 0 -1"/>', "<axis><xyz>0 1 0</xyz></axis>"),
    "'finger' has the attribute axis=": BRANCHED.replace('name="finger"', 'name="finger" axis="0 1 0"'),
    "'waist' has <limits> in <joint>": BRANCHED.replace("<limit", "<limits"),
    "'waist' has min= in its <limit>": BRANCHED.replace("lower", "min"),
    "'2' has <Mimic> in <joint>": sliders("", "").replace("<mimic", "<Mimic"),
    "'2' has multipler= in its <mimic>": sliders('multipler="2"', ""),
    "more than 1024 links": urdf(range(1025)),
}


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(fault, tmp_path):
    (tmp_path / "bad.urdf").write_bytes(BAD_FILES[fault].encode())
    with pytest.raises(ValueError, match=f"bad.urdf: .*{fault}"):
        sm.Robot.from_urdf(tmp_path / "bad.urdf")


def test_a_huge_file_is_not_read_to_its_end():
    huge = io.BytesIO(bytes(2**25))
    with pytest.raises(ValueError, match="larger than 16 MiB"):
        sm.Robot.from_urdf(huge)
    assert huge.tell() == 2**24 + 1


@pytest.mark.parametrize(
    ("inside", "after", "complaint"),
    [
        ('<origin xyz="1 2 3"/> rpy="0 0 1"/>', "", "joint 'j' has the text 'rpy="),
        ('origin xyz="1 2 3"/>', "", "joint 'j' has the text 'origin"),
        ("", '<link name="c"/></robot>', "after </robot>"),
    ],
)
def test_a_tag_that_is_closed_too_early_loses_nothing_in_silence(inside, after, complaint):
    joint = f'<joint name="j" type="fixed"><parent link="a"/><child link="b"/>{inside}</joint>'
    with pytest.raises(ValueError, match=complaint):
        sm.Robot.from_urdf(io.StringIO(f'<robot name="r"><link name="a"/><link name="b"/>{joint}</robot>{after}'))
