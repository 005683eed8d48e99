"""Dynamics written in the many ways that people write them, each `f(x, u)`."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.scipy import linalg, ndimage
from jax.scipy.spatial.transform import Rotation

MODELS = {}
GRAVITY = 9.81


def model(nx, nu):
    def register(f):
        MODELS[f.__name__] = f, nx, nu
        return f

    return register


def rk4(f, x, u, dt):
    k1 = f(x, u)
    k2 = f(x + dt / 2 * k1, u)
    k3 = f(x + dt / 2 * k2, u)
    return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + f(x + dt * k3, u))


def hat(w):
    return jnp.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])


def quaternion_product(p, q):
    vector = p[0] * q[1:] + q[0] * p[1:] + jnp.cross(p[1:], q[1:])
    return jnp.r_[p[0] * q[0] - p[1:] @ q[1:], vector]


@model(2, 1)
def pendulum(x, u):
    angle, rate = x
    return jnp.array([rate, u[0] - GRAVITY * jnp.sin(angle) - 0.1 * rate])


@model(4, 1)
def cartpole(x, u):
    _, angle, v, rate = x
    s, c = jnp.sin(angle), jnp.cos(angle)
    mass = jnp.array([[1.1, 0.05 * c], [0.05 * c, 0.025]])
    force = jnp.array([u[0] + 0.05 * rate**2 * s, 0.05 * GRAVITY * s])
    return jnp.hstack([v, rate, jnp.linalg.solve(mass, force)])


def kinetic_energy(q, v):
    tips = lambda q: jnp.cumsum(jnp.stack([jnp.sin(q), -jnp.cos(q)], 1), 0)
    return 0.5 * jnp.sum(jax.jvp(tips, (q,), (v,))[1] ** 2)


@model(4, 2)
def lagrangian_double_pendulum(x, u):
    q, v = jnp.split(x, 2)
    lagrangian = lambda q, v: kinetic_energy(q, v) + GRAVITY * jnp.cumsum(jnp.cos(q)).sum()
    mass = jax.hessian(lagrangian, 1)(q, v)
    coriolis = jax.jacfwd(jax.grad(lagrangian, 1))(q, v) @ v
    return jnp.append(v, jnp.linalg.inv(mass) @ (u + jax.grad(lagrangian)(q, v) - coriolis))


@model(4, 2)
def hamiltonian_orbit(x, u):
    energy = lambda q, p: p @ p / 2 - 1 / jnp.linalg.norm(q)
    dq, dp = jax.grad(energy, (0, 1))(*x.reshape(2, 2))
    return jnp.concatenate([dp, u - dq])


@model(6, 3)
def arm_by_chained_transforms(x, u):
    def link(pose, angle):
        c, s = jnp.cos(angle), jnp.sin(angle)
        pose = pose @ jnp.array([[c, -s, 0.4 * c], [s, c, 0.4 * s], [0, 0, 1]])
        return pose, pose[:2, 2]

    jacobians = jax.jacobian(lambda q: lax.scan(link, jnp.eye(3), q)[1])(x[:3])
    mass = jnp.einsum("l,lai,laj->ij", jnp.array([2.0, 1.5, 1.0]), jacobians, jacobians)
    torque = u - GRAVITY * jacobians[:, 1].sum(0)
    return jnp.r_[x[3:], linalg.cho_solve(linalg.cho_factor(mass + 0.01 * jnp.eye(3)), torque)]


@model(4, 2)
def bead_on_a_wire(x, u):
    q, v = x[:2], x[2:]
    kkt = jnp.block([[jnp.zeros((1, 1)), q[None]], [q[:, None], jnp.eye(2)]])
    return jnp.r_[v, jnp.linalg.solve(kkt, jnp.r_[-v @ v, u])[1:]]


@model(13, 4)
def quadrotor_with_drag(x, u):
    _, q, v, w = jnp.split(x, [3, 7, 10])
    q = q / jnp.linalg.norm(q)
    inertia = np.diag([0.01, 0.012, 0.02])
    thrust = jnp.zeros(4).at[3].set(u.sum())
    lift = quaternion_product(quaternion_product(q, thrust), q * jnp.array([1, -1, -1, -1]))[1:]
    torque = 0.1 * np.array([[1, -1, -1, 1], [1, 1, -1, -1], [0.1, -0.1, 0.1, -0.1]]) @ u
    dv = lift - jnp.array([0, 0, GRAVITY]) - 0.3 * jnp.linalg.norm(v) * v
    dw = jnp.linalg.solve(inertia, torque - jnp.cross(w, inertia @ w))
    return jnp.concatenate([v, 0.5 * quaternion_product(q, jnp.insert(w, 0, 0.0)), dv, dw])


@model(6, 3)
def euler_angles(x, u):
    (roll, pitch, _), w = x.reshape(2, 3)
    s, c, t = jnp.sin(roll), jnp.cos(roll), jnp.tan(pitch)
    rates = jnp.array([[1, s * t, c * t], [0, c, -s], [0, s / jnp.cos(pitch), c / jnp.cos(pitch)]])
    return jnp.concatenate([rates.dot(w), u - hat(w) @ (jnp.array([1, 2, 3]) * w)])


@model(9, 3)
def rotation_by_matrix_exponential(x, u):
    return (x.reshape(3, 3) @ linalg.expm(0.05 * hat(u))).ravel()


@model(9, 3)
def rotation_by_rodrigues(x, u):
    angle = jnp.linalg.norm(u)
    a = jnp.where(angle < 1e-6, 1.0, jnp.sin(angle) / angle)
    b = jnp.where(angle < 1e-6, 0.5, (1 - jnp.cos(angle)) / angle**2)
    step = jnp.eye(3) + a * hat(u) + b * jnp.linalg.matrix_power(hat(u), 2)
    return (x.reshape(3, 3) @ step).flatten()


@model(4, 3)
def scipy_rotations(x, u):
    turned = Rotation.from_quat(x) * Rotation.from_rotvec(0.1 * u)
    return turned.as_quat(), turned.apply(u), turned.as_rotvec()


@model(3, 2)
def unicycle_with_wrapped_heading(x, u):
    x = x + 0.5 * jnp.stack([u[0] * jnp.cos(x[2]), u[0] * jnp.sin(x[2]), u[1]])
    return x.at[2].set((x[2] + jnp.pi) % (2 * jnp.pi) - jnp.pi)


@model(3, 2)
def bicycle_with_pacejka_tyres(x, u):
    vx, vy, yaw = x
    steer = jnp.clip(u[0], -0.5, 0.5)
    slips = jnp.array([steer, 0]) - jnp.arctan2(vy + jnp.array([1.2, -1.4]) * yaw, jnp.abs(vx))
    front, rear = jax.vmap(lambda a: 8 * jnp.sin(1.9 * jnp.arctan(10 * a)))(slips)
    ax = u[1] - front * jnp.sin(steer) + vy * yaw
    return jnp.array([ax, rear + front * jnp.cos(steer) - vx * yaw, 1.2 * front - 1.4 * rear])


@model(2, 1)
def stribeck_friction(x, u):
    level = 0.4 + 0.2 * jnp.exp(-((x[1] / 0.5) ** 2))
    return jnp.array([x[1], u[0] - level * jnp.sign(x[1]) - 0.1 * x[1] * abs(x[1])])


@model(2, 1)
def lugre_friction(x, u):
    v, z = x
    dz = v - 5 * jnp.abs(v) * z / (0.4 + 0.2 * jnp.exp(-(jnp.abs(v) ** 1.5)))
    return jnp.stack([u.squeeze() - 5 * z - 0.3 * dz - 0.1 * jnp.tanh(20 * v), dz])


@model(3, 1)
def gear_with_backlash(x, u):
    twist = jnp.sign(x[0]) * jnp.maximum(jnp.abs(x[0]) - 0.3, 0)
    return jnp.array([x[1] - x[2], jnp.clip(u[0], min=-1, max=1) - 9 * twist, 9 * twist])


@model(2, 1)
def hopper(x, u):
    stance = lambda h, v: u[0] - GRAVITY + 50 * (-h) ** 1.5 * (1 - 0.2 * v)
    return jnp.array([x[1], lax.cond(x[0] < 0, stance, lambda h, v: -GRAVITY, *x)])


@model(4, 2)
def soft_contact(x, u):
    normal = jax.nn.softplus(-20 * x[1]) * jax.nn.sigmoid(-x[3])
    return jnp.r_[x[2:], u + normal * jnp.array([-0.6 * jnp.tanh(x[2] / 0.1), 1])]


@model(2, 2)
def gearbox(x, u):
    ratio = jnp.array([3.5, 2.1, 1.4, 1.0])[jnp.clip(jnp.abs(2 * u[1]).astype(int), 0, 3)]
    torque = jnp.interp(
        x[1] * ratio, jnp.linspace(-4, 4, 9), jnp.array([0, 2, 5, 7, 8, 7, 5, 2, 0])
    )
    return jnp.array([x[1], ratio * torque * jax.nn.relu(u[0])])


@model(2, 1)
def battery(x, u):
    charge = jax.nn.sigmoid(x[0])
    open_circuit = jnp.polyval(jnp.array([1.2, -1.9, 1.7, 3.2]), charge)
    resistance = 0.05 * jnp.exp(2000 * (1 / (298 + x[1]) - 1 / 298))
    return jnp.array([-u[0] / open_circuit, resistance * u[0] ** 2 - 0.1 * x[1]])


@model(2, 2)
def terrain_map(x, u):
    heights = np.sin(np.arange(20.0)).reshape(4, 5)
    height = lambda p: ndimage.map_coordinates(heights, list(p + 1.5), order=1, mode="nearest")
    return u - jax.grad(height)(x) * height(x)


@model(2, 1)
def cubic_spline(x, u):
    knots, coefficients = jnp.linspace(-2, 2, 5), jnp.cos(jnp.arange(16.0)).reshape(4, 4)
    i = jnp.clip(jnp.searchsorted(knots, x[0]) - 1, 0, 3)
    return jnp.array([x[1], u[0] + coefficients[i] @ (x[0] - knots[i]) ** jnp.arange(4)])


@model(3, 1)
def draining_tanks(x, u):
    flows = 0.4 * jnp.sqrt(jnp.where(x > 0, 2 * GRAVITY * x, 1.0)) * (x > 0)
    return jnp.pad(flows[:-1], (1, 0)).at[0].add(u[0]) - flows


@model(3, 2)
def reactor(x, u):
    rate = 7e4 * jnp.exp(-3500 / (350 + 10 * x[2])) * jnp.prod(jnp.power(x[:2], jnp.array([1, 2])))
    return np.array([-1, -2, 5]) * rate + jnp.append(u - x[:2], -x[2])


@model(3, 2)
def fixed_wing(x, u):
    alpha, speed = jnp.arctan2(x[1], x[0]), jnp.hypot(x[0], x[1])
    lift = jnp.where(jnp.abs(jnp.degrees(alpha)) < 40, 5 * alpha, jnp.sin(2 * alpha))
    density = 1.225 * (1 - 0.02 * x[2]) ** 4.256
    return jnp.array([u[0] - density * speed * x[0], u[1] - density * lift * speed**2, x[1]])


@model(8, 1)
def spring_chain(x, u):
    q, v = x.reshape(4, 2).T
    stretch = jnp.diff(q, prepend=0.0, append=u[0])
    return jnp.column_stack([v, jnp.diff(stretch + stretch**3)]).ravel()


@model(9, 1)
def heat_on_a_plate(x, u):
    t = x.reshape(3, 3)
    around = sum(jnp.roll(t, shift, axis) for shift in (-1, 1) for axis in (0, 1))
    return (around - 4 * t).at[1, 1].add(u[0]).reshape(-1)


@model(6, 2)
def swarm(x, u):
    p = x.reshape(3, 2)
    gaps = p[:, None] - p[None]
    squared = jnp.sum(gaps**2, -1) + jnp.eye(3)
    return ((gaps / squared[..., None] ** 1.5).sum(1) + u - p.mean(0, keepdims=True)).ravel()


@model(4, 3)
def network_of_flows(x, u):
    tails, heads = jnp.array([0, 1, 1]), jnp.array([1, 2, 3])
    flows = u * (x[tails] - x[heads])
    return jax.ops.segment_sum(flows, heads, 4).at[tails].add(-flows)


@model(2, 1)
def substeps(x, u):
    return lax.fori_loop(0, 5, lambda _, x: rk4(jax.jit(pendulum), x, u, 0.01), x)


@model(2, 1)
def implicit_euler(x, u):
    residual = jax.checkpoint(lambda y: y - x - 0.05 * pendulum(y, u))
    newton = lambda y, _: (y - jnp.linalg.solve(jax.jacfwd(residual)(y), residual(y)), None)
    return lax.scan(newton, x, length=3)[0]


@model(6, 1)
def kalman_filter(x, u):
    root = x[2:].reshape(2, 2)
    a, c = jax.jacobian(pendulum)(x[:2], u), jnp.array([[1.0, 0.0]])
    p = a @ root @ root.T @ a.T + jnp.identity(2)
    gain = p @ c.T @ jnp.linalg.inv(c @ p @ c.T + 0.1)
    p = p - gain @ c @ p
    return jnp.r_[pendulum(x[:2], u), jnp.linalg.cholesky(p).ravel(), jnp.linalg.det(p)]


class State(NamedTuple):
    position: jax.Array
    rest: dict


@model(5, 2)
def pytree_state(x, u):
    state = ravel_pytree(State(jnp.zeros(2), {"fuel": 0.0, "velocity": jnp.zeros(2)}))[1](x)
    rates = State(state.rest["velocity"], {"fuel": -u @ u, "velocity": u})
    return ravel_pytree(jax.tree.map(lambda a, b: a + 0.1 * b, state, rates))[0]


with jax.enable_x64(False):
    KEY = jax.random.key(0)
    MLP = eqx.nn.MLP(3, 2, 8, 2, activation=jax.nn.gelu, key=KEY)
    NORM, CELL = eqx.nn.LayerNorm(3), eqx.nn.GRUCell(3, 3, key=KEY)


@model(2, 1)
def neural_residual(x, u):
    return pendulum(x, u) + eqx.filter_jit(MLP)(jnp.concatenate([x, u]))


@model(3, 1)
def neural_potential(x, u):
    return u - jax.grad(lambda x: jnp.sum(MLP(x) ** 2))(x)


@model(3, 3)
def recurrent_network(x, u):
    return CELL(NORM(u), x)


@model(2, 1)
def gaussian_process(x, u):
    centres = jnp.stack(jnp.meshgrid(jnp.arange(2.0), jnp.arange(3.0)), -1).reshape(-1, 2)
    kernel = lambda a, b: jnp.exp(-0.5 * jnp.sum((a[:, None] - b) ** 2, -1))
    weights = jnp.linalg.pinv(kernel(centres, centres)) @ jnp.sin(centres)
    return (kernel(x[None], centres) @ weights)[0] + u


@pytest.mark.parametrize("name", MODELS)
def test_model_agrees_with_jax(name, agree):
    f, nx, nu = MODELS[name]
    rng = np.random.default_rng(1)
    points = [(rng.normal(size=nx), rng.normal(size=nu)) for _ in range(10)]
    lowered = agree(f, points, tolerance=1e-8, also_translate=False)
    assert lowered.x64
