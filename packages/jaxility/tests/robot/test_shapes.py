"""A file's collision shapes: how low they reach, and what they do in the MuJoCo plant."""

import itertools
import struct
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxility import JaxilityError, ModelWarning, Robot
from jaxility._commands._arguments import Order
from jaxility._commands._inputs import _order
from jaxility.mcp._folder import Folder

INERTIAL = '<inertial><mass value="1"/><inertia ixx=".01" iyy=".01" izz=".01"/></inertial>'
BOX, BALL = '<box size=".4 .2 .1"/>', '<sphere radius=".03"/>'
CORNERS = np.array([[0, 0, -0.3], [0.2, 0, 0], [0, 0.1, 0], [-0.1, -0.1, 0.1]])
TRIANGLES = CORNERS[list(itertools.combinations(range(4), 3))]
MESHES = {
    "binary.STL": b"solid".ljust(80)
    + struct.pack("<I", 4)
    + b"".join(struct.pack("<12fH", 0, 0, 0, *face.ravel(), 0) for face in TRIANGLES),
    "text.stl": b"solid a\r\n"
    + "".join(f" vertex {x:e} {y:e} {z:e}\r\n" for x, y, z in TRIANGLES.reshape(-1, 3)).encode(),
    "a.obj": ("".join(f"v {x} {y} {z}\n" for x, y, z in CORNERS) + "vn 0 0 -9\n").encode(),
    "a.dae": f"""<COLLADA xmlns="c"><asset><unit meter=".01"/><up_axis>Y_UP</up_axis></asset>
        <library_geometries><geometry id="g"><mesh><source id="p"><float_array>
        {" ".join(map(str, (50 * CORNERS * [1, -1, -1] + [0, 0, 5]).ravel()))}</float_array>
        </source><vertices><input semantic="POSITION" source="#p"/></vertices></mesh></geometry>
        </library_geometries><library_visual_scenes><visual_scene><node><translate>0 0 10
        </translate><rotate>1 0 0 180</rotate><node><scale>2 2 2</scale>
        <instance_geometry url="#g"/></node></node></visual_scene></library_visual_scenes>
        </COLLADA>""".encode(),
}


def link(name, shape="", origin=""):
    collision = f"<collision><origin {origin}/><geometry>{shape}</geometry></collision>"
    return f'<link name="{name}">{INERTIAL}{collision * bool(shape)}</link>'


def joint(child, xyz="0 0 0", parent="base", kind="continuous", axis="0 1 0"):
    ends = f'<parent link="{parent}"/><child link="{child}"/><axis xyz="{axis}"/>'
    return f'<joint name="{child}" type="{kind}">{ends}<origin xyz="{xyz}"/></joint>'


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ws/bot/urdf").mkdir(parents=True)

    def read(*parts, root="robot", **settings):
        Path("ws/bot/urdf/bot.xml").write_text(f"<{root}>{''.join(parts)}</{root}>")
        return Robot.from_file("ws/bot/urdf/bot.xml", **{"floating_base": True} | settings)

    return read


def with_wheel(shape, origin=""):
    return link("base", shape, origin), link("wheel"), joint("wheel")


def run(robot, q, steps, v=(), u=0):
    plant, x = robot._mujoco(), np.concatenate([q, v, np.zeros(robot.nv - len(v))])
    for _ in range(steps):
        x = plant(x, np.broadcast_to(u, robot.nu))
    return x


@pytest.mark.parametrize(
    ("shape", "depth"),
    [
        (BALL, lambda up: 0.03),
        (BOX, lambda up: np.abs(up) @ [0.2, 0.1, 0.05]),
        ('<capsule radius=".1" length=".6"/>', lambda up: 0.1 + 0.3 * abs(up[2])),
        ('<cylinder radius=".1" length=".6"/>', lambda u: 0.1 * np.hypot(*u[:2]) + 0.3 * abs(u[2])),
        *(
            (f'<mesh filename="{name}" scale="1 -2 1"/>', lambda u: max(CORNERS * [-1, 2, -1] @ u))
            for name in MESHES
        ),
    ],
)
def test_the_lowest_point_of_each_shape(read, shape, depth):
    for name, content in MESHES.items():
        Path("ws/bot/urdf", name).write_bytes(content)
    robot = read(*with_wheel(shape, 'xyz=".1 0 .2" rpy=".3 .2 .1"'))
    for turn in Rotation.random(5, 0):
        up = (turn * Rotation.from_euler("xyz", [0.3, 0.2, 0.1])).as_matrix()[2]
        lowest = robot.lowest_point([1, 2, 3, *turn.as_quat(scalar_first=True), 0])
        assert lowest[2] == pytest.approx(3 + turn.apply([0.1, 0, 0.2])[2] - depth(up), abs=1e-6)


def test_a_frames_body_has_all_that_is_fixed_or_locked_to_it(read):
    leg = link("leg"), joint("leg", ".5 0 0"), link("foot", BALL), joint("foot", ".2 0 0", "leg")
    robot = read(*with_wheel(BOX), *leg, locked=["foot"], floating_base=False)
    np.testing.assert_allclose(robot.lowest_point([0, np.pi / 2], "leg"), [0.5, 0, -0.23], 0, 1e-9)
    assert robot.lowest_point([0, 0])[2] == robot.lowest_point([0, 1], "base")[2] == -0.05
    assert robot.lowest_point([0, 0], "wheel") is None
    with pytest.raises(JaxilityError, match="unknown frame"):
        robot.lowest_point([0, 0], "toe")


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("../meshes/a.obj", "ws/bot/meshes"),
        ("package://bot/meshes/a.obj", "ws/bot/meshes"),
        ("package://renamed/meshes/a.obj", "ws/bot/meshes"),
        ("package://other/a.obj", "ws/other"),
        ("package://other/a.obj", "ros/other"),
        ("package://other/a.obj", "ament/share/other"),
        ("file://{}/elsewhere/a.obj", "elsewhere"),
    ],
)
def test_a_mesh_is_found_and_a_build_depends_on_it(read, monkeypatch, tmp_path, name, place):
    monkeypatch.setenv("ROS_PACKAGE_PATH", f"/nowhere:{tmp_path}/ros")
    monkeypatch.setenv("AMENT_PREFIX_PATH", f"{tmp_path}/ament")
    robot = read(*with_wheel(f'<mesh filename="{name.format(tmp_path)}"/>'))
    before = _order(Order("ws/bot/urdf/bot.xml"))
    Path(place).mkdir(parents=True)
    Path(place, "a.obj").write_bytes(MESHES["a.obj"])
    assert _order(Order("ws/bot/urdf/bot.xml")) != before
    monkeypatch.chdir("ws")
    np.testing.assert_allclose(robot.lowest_point(robot.neutral), CORNERS[0], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("package://gone/b.stl", b"", "cannot be found; name .* ROS_PACKAGE_PATH"),
        ("a.stl", MESHES["binary.STL"][:-60], "damaged"),
        ("a.dae", b"<COLLADA>", "damaged"),
        ("a.glb", b"glTF", "not STL, OBJ or COLLADA"),
        ("a.obj", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nv 1 1 0", "no volume"),
    ],
)
def test_a_shape_that_is_left_out_is_named(read, name, content, why):
    Path("ws/bot/urdf", name[-5:].replace("b.", "c.")).write_bytes(content)
    parts = link("base", f'<mesh filename="{name}"/>'), link("wheel", BALL), joint("wheel")
    robot = read(*parts)
    with pytest.warns(ModelWarning, match=f"link 'base' has the mesh .*{name}.*{why}"):
        assert run(robot, [0, 0, 0.04, 1, 0, 0, 0, 0], 30)[2] == pytest.approx(0.03, abs=2e-4)
    read(*parts, floating_base=False)._mujoco()  # which needs no shapes, and is quiet


def test_the_server_opens_no_mesh_outside_its_folder(read, tmp_path):
    Path("a.obj").write_bytes(MESHES["a.obj"])
    robot = read(*with_wheel('<mesh filename="../../../a.obj"/>'))
    with Folder(tmp_path / "ws", False).confining(), pytest.warns(match="leads outside"):
        assert robot.lowest_point(robot.neutral) is None


def test_the_floor_is_firm_and_grips_and_leaves_nothing_behind(read):
    robot, q = read(*with_wheel(BOX)), [0, 0, 0.05, 1, 0, 0, 0, 0]
    x = run(robot, q, 60, v=[1])
    assert x[2] == pytest.approx(0.05, abs=1e-4)
    assert x[0] == pytest.approx(1 / (2 * 9.81), rel=0.1)  # v² / 2μg
    plant, start = robot._mujoco(), np.append(q, np.ones(7))
    assert plant(start, [1]).tolist() == (plant(x, [2]), plant(start, [1]))[1].tolist()


def test_no_shapes_is_a_warning(read):
    robot = read(*with_wheel(""))
    with pytest.warns(ModelWarning, match="no link has a collision shape"):
        assert run(robot, robot.neutral, 10)[2] == pytest.approx(-9.81 * 0.01 / 2, rel=0.02)


@pytest.mark.parametrize(("gap", "ends"), [(0.2, (0.13, 0.15)), (0.05, (0.4, 0.6))])
def test_limbs_meet_each_other_unless_they_overlap_at_rest(read, gap, ends):
    slides = [joint(n, f"{x} 0 0", "hip", "prismatic", "1 0 0") for n, x in (("a", 0), ("b", gap))]
    links = link("base", BOX), link("hip"), link("a", BALL), link("b", BALL)
    robot = read(*links, joint("hip"), *slides)
    x = run(robot, [0, 0, 9, 1, 0, 0, 0, 0, 0, 0], 50, u=[0, 2, -2])
    assert ends[0] < x[8] - x[9] < ends[1]  # inside the base, which carries them, all the while


@pytest.mark.parametrize(
    ("scene", "floor"),
    [
        ("", 0),
        ('<geom type="plane" size="1 1 1" pos="0 0 -.2"/>', -0.2),
        ('<geom type="box" size="1 1 .1" pos="0 0 -.3"/>', -0.2),
        ('<geom type="hfield" hfield="h" pos="0 0 -.2"/>', -0.2),
        ('<geom type="box" size=".1 3 1" pos="1 0 0"/>', 0),
        ('<geom type="plane" size="1 1 1" pos="0 0 -.2" contype="0" conaffinity="0"/>', 0),
    ],
    ids=["none", "plane", "slab", "terrain", "wall", "picture"],
)
def test_an_mjcf_keeps_its_own_floor_and_meshes(read, scene, floor):
    corners = itertools.product((-0.1, 0.1), repeat=3)
    Path("ws/bot/urdf/a.obj").write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners))
    robot = read(
        '<asset><mesh file="a.obj"/><mesh file="gone.stl"/>',
        '<hfield name="h" nrow="2" ncol="2" size="1 1 .1 .1"/></asset>',
        f'<worldbody>{scene}<body pos="0 0 .11"><freejoint/><geom type="mesh" mesh="a"/>',
        '<inertial pos="0 0 0" mass="1" diaginertia=".1 .1 .1"/><geom type="mesh" mesh="gone"/>',
        '<body><joint/><geom size=".01"/></body></body></worldbody>',
        root="mujoco",
    )
    with pytest.warns(ModelWarning, match="gone.stl, which cannot be found"):
        assert run(robot, robot.neutral, 80)[2] == pytest.approx(floor + 0.1, abs=2e-3)
    assert robot._scene(True).floor == pytest.approx(floor)
