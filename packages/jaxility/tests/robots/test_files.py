import re
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError, ModelWarning, Robot

URDF, MJCF = (Path(__file__).with_name(name).read_text() for name in ("arm.urdf", "hopper.xml"))
pytestmark = pytest.mark.filterwarnings("ignore:.*contact is not modelled")


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, **settings):
        Path("robot.xml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Robot.from_file("robot.xml", **{"substeps": 1} | settings)

    yield read
    assert not list(tmp_path.glob("*.TXT"))  # MuJoCo's log


def mujoco_model(text, floating=False):
    text = re.sub(
        r"<visual>.*</visual>|<asset>.*</asset>|<geom type=\"mesh\".*?/>", "", text, flags=re.S
    )
    spec = mujoco.MjSpec.from_string(text)
    spec.compiler.fusestatic = False
    if floating:
        spec.body("base").add_freejoint()
    model = spec.compile()
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    return model


@pytest.mark.parametrize(
    ("text", "floating", "frame"),
    [(URDF, None, "tip"), (URDF, True, "tip"), (MJCF, None, "foot")],
    ids=["urdf", "floating", "mjcf"],
)
def test_dynamics_and_frames_match_mujoco(read, text, floating, frame):
    robot, model = read(text, floating_base=floating), mujoco_model(text, floating)
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), 1)
    data.qvel, u = rng.normal(size=model.nv), rng.normal(size=robot.nu)
    data.qfrc_applied[[model.joint(name.split()[0]).dofadr[0] for name in robot.input_names]] = u
    mujoco.mj_forward(model, data)
    theirs, J = data.site(frame) if text is MJCF else data.body(frame), np.zeros((6, model.nv))
    (mujoco.mj_jacSite if text is MJCF else mujoco.mj_jacBody)(model, data, J[:3], J[3:], theirs.id)
    ahead, behind = data.qpos.copy(), data.qpos.copy()
    mujoco.mj_integratePos(model, ahead, data.qvel, 1e-5)
    mujoco.mj_integratePos(model, behind, data.qvel, -1e-5)

    def ours(q, v):
        pose = robot.frame_pose(q, frame)
        rates, force = (
            robot.dynamics(jax.numpy.append(q, v), u),
            robot.inverse_dynamics(q, v, data.qacc),
        )
        return (
            rates,
            force,
            pose.position,
            pose.rotation.ravel(),
            robot.frame_jacobian(q, frame),
            robot.centre_of_mass(q),
        )

    rates = np.append((ahead - behind) / 2e-5, data.qacc)
    with jax.enable_x64(True):
        found = jax.jit(ours)(data.qpos, data.qvel)
    for mine, expected in zip(
        found,
        (rates, data.qfrc_applied, theirs.xpos, theirs.xmat, J, data.subtree_com[0]),
        strict=True,
    ):
        np.testing.assert_allclose(mine, expected, rtol=1e-8, atol=1e-8)


def test_the_derivative_through_inverse_dynamics_is_the_true_one(read):
    robot, rng = read(MJCF), np.random.default_rng(0)
    q, v, force = (rng.normal(size=n) for n in (robot.nq, robot.nv, robot.nv))

    def plainly(q, v, force):
        return jax.numpy.linalg.solve(
            robot.mass_matrix(q), force - robot.inverse_dynamics(q, v, 0 * v)
        )

    with jax.enable_x64(True):
        ours, theirs = (
            jax.jit(jax.jacfwd(f, (0, 1, 2)))(q, v, force)
            for f in (robot.forward_dynamics, plainly)
        )
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-9)


def test_names_and_limits(read):
    arm, hopper, inf = read(URDF), read(MJCF), np.inf
    assert arm.state_names == (
        "shoulder",
        "slide",
        "spin",
        "shoulder rate",
        "slide rate",
        "spin rate",
    )
    assert (arm.x_min.tolist(), arm.x_max.tolist()) == (
        [-1, 0.1, -inf, -3, -1, -inf],
        [2, 0.5, inf, 3, 1, inf],
    )
    assert (arm.u_max.tolist(), arm.neutral.tolist(), arm.soft_limits) == (
        [30, 40, inf],
        [0, 0.3, 0],
        True,
    )
    assert (hopper.state_names[3:8], hopper.quaternions) == (("qw", "qx", "qy", "qz", "roll"), (3,))
    assert hopper.input_names == ("roll effort", "knee effort")
    assert (hopper.u_min.tolist(), hopper.u_max.tolist()) == ([-5, -100], [5, 50])
    assert hopper.x_max[7] == pytest.approx(np.pi / 6)
    assert read(MJCF, floating_base=False).nx == 6


def test_a_locked_joint_is_a_rigid_one(read):
    whole, locked = read(URDF), read(URDF, locked={"slide": 0.25})
    M = whole.mass_matrix([0.3, 0.25, 1])[::2, ::2]
    np.testing.assert_allclose(locked.mass_matrix([0.3, 1]), M, atol=1e-6)
    assert locked.joint_names == ("shoulder", "spin")


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (URDF, {"locked": {"slide": 0.25}}),
        (URDF, {"floating_base": True}),
        (MJCF, {}),
        (MJCF, {"floating_base": False}),
    ],
    ids=["locked", "floating", "mjcf", "pinned"],
)
def test_the_mujoco_plant_has_our_state_and_inputs(read, text, settings):
    robot = read(text, **settings, dt=1e-5)
    x, u = np.append(robot.neutral, np.linspace(-1, 1, robot.nv)), np.linspace(1, 2, robot.nu)
    slope = (robot._mujoco(robot)(x, u) - x) / robot.dt
    np.testing.assert_allclose(slope, jax.jit(robot.dynamics)(x, u), rtol=1e-2, atol=1e-2)


def test_friction_is_smoothed_and_sets_the_substeps(read):
    text = URDF.replace('<axis xyz="0 0 -1"/>', '<axis xyz="0 0 -1"/><dynamics friction="0.6"/>')
    rough, smooth = read(text, substeps=None), read(URDF, substeps=None)
    for speed, drag in ((5, 0.6), (-5, -0.6), (0.005, 0.06)):
        state = [0, 0.3, 0], [0, 0, speed], [0, 0, 0]
        extra = rough.inverse_dynamics(*state) - smooth.inverse_dynamics(*state)
        np.testing.assert_allclose(extra, [0, 0, drag], atol=1e-3)
    assert smooth.substeps == 1 < rough.substeps
    with pytest.warns(ModelWarning, match="too stiff for Runge-Kutta"):
        jaxility.templates.tracking_mpc(read(text, substeps=1))


SAVED = {
    "mark and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank first line": lambda text: "\n  \n" + text,
    "comment first": lambda text: "<!-- fait à la main -- 2026 -->\n" + text,
    "UTF-16": lambda text: text.encode("utf-16"),
    "Latin-1": lambda text: (text + "<!-- é -->").encode("latin-1"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("text", [URDF, MJCF], ids=["urdf", "mjcf"])
def test_a_file_reads_the_same_however_it_was_saved(read, text, how):
    saved, clean = read(SAVED[how](text)), read(text)
    assert saved.state_names == clean.state_names
    np.testing.assert_array_equal(saved._tree.inertia, clean._tree.inertia)


def test_includes_are_followed(read):
    Path("parts").mkdir()
    Path("parts/hopper.xml").write_text("\n" + MJCF, "utf-8-sig")
    assert (
        read('<mujoco><include file="parts/hopper.xml"/></mujoco>').joint_names
        == read(MJCF).joint_names
    )


def in_urdf(more):
    return URDF.replace("</robot>", more + "</robot>")


def in_mjcf(more):
    return MJCF.replace("</mujoco>", more + "</mujoco>")


MIMIC = URDF.replace('<axis xyz="0 0 -1"/>', '<axis xyz="0 0 -1"/><mimic joint="slide"/>')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MIMIC, "mimic joint 'spin'"),
        (in_urdf('<gazebo><joint name="link" type="revolute"/></gazebo>'), "'link'> closes a loop"),
        (
            in_mjcf('<equality><joint joint1="roll" joint2="pitch"/></equality>'),
            "mimic joint of roll and pitch",
        ),
        (
            in_mjcf('<tendon><fixed name="cable"><joint joint="knee" coef="1"/></fixed></tendon>'),
            "tendon 'cable'",
        ),
        (in_mjcf('<actuator><position joint="pitch" kp="9"/></actuator>'), "servos of pitch"),
        (
            in_mjcf('<actuator><motor name="jet" site="foot"/></actuator>'),
            "'jet' does not act on one",
        ),
        (in_mjcf('<option density="1000"/>'), "fluid forces"),
        (MJCF.replace('name="shin"', 'name="shin" gravcomp="1"'), "gravity compensation"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_left_out_is_a_warning(read, text, message):
    with pytest.warns(ModelWarning, match=message):
        read(text)


def test_locking_a_mimic_pair_leaves_nothing_to_warn_of(read):
    assert read(MIMIC, locked=["spin", "slide"]).nx == 2


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (URDF.replace('"1.5"', '"${mass}"'), {}, "unexpanded xacro"),
        (in_urdf("<xacro:arm/>"), {}, "unexpanded xacro"),
        (
            in_urdf(
                '<joint name="loop" type="fixed"><parent link="wheel"/><child link="tip"/></joint>'
            ),
            {},
            "Closed loops",
        ),
        (
            in_mjcf('<equality><connect body1="shin" body2="trunk" anchor="0 0 0"/></equality>'),
            {},
            "closed loop.* knee, pitch, roll",
        ),
        (MJCF.replace('type="slide"', 'type="ball"'), {}, "ball joint 'knee'"),
        (re.sub("<inertial.*/>", "", MJCF), {}, "inertia from mesh 'shell', which is missing"),
        (
            re.sub('<inertial><origin xyz="0.01.*', "", URDF),
            {"substeps": None},
            "'spin' moves no mass",
        ),
        (URDF.replace('link="wheel"', 'link="whee"'), {}, "MuJoCo cannot read"),
        (URDF.replace('lower="-1"', 'lower="3"'), {}, "lower limit above"),
        (URDF[:400], {}, "not valid XML.* line"),
        ("<sdf/>", {}, "starts with <sdf>"),
        ('<mujoco><include file="robot.xml"/></mujoco>', {}, "a second time"),
        (URDF, {"locked": ["slid"]}, "Did you mean 'slide'"),
        (URDF, {"locked": ["shoulder", "slide", "spin"]}, "no driven joint"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_modelled_is_an_error(read, text, settings, message):
    with pytest.raises(JaxilityError, match=message):
        read(text, **settings)
