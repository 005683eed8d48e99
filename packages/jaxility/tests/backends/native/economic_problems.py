"""Seeded problems with objectives, an uneven grid and settings by stage, and IPOPT's answers."""

from functools import cache

import casadi as ca
import jax.numpy as jnp
import numpy as np

from jaxility import Constraint, Cost, Objective, Robot

NX, NU, DT = 3, 2, 0.1
STEPS = np.array([0.1, 0.1, 0.05, 0.15, 0.2, 0.2, 0.3])
N = len(STEPS)


# Written once for JAX and CasADi: `m` is the module, and results are lists.
def rates(m, x, u, p):
    swing = u[0] * (1 + 0.3 * x[2]) - p["bend"] * m.sin(x[0]) - 0.3 * x[1]
    return [x[1], swing, u[1] - x[2] + p["bend"] * x[0] * x[1] / 2]


def profit(m, x, u, p):
    return [x[0] * (1 + x[2]) - m.log(3 + u[1]) + p["bend"] * m.cos(u[0] + x[1])]


def prize(m, x, u, p):
    return [m.exp(-x[0]) + x[1] * x[2]]


def lean(m, x, u, p):
    return [m.sin(x[0]) - x[2]]


def power(m, x, u, p):
    return [u[0] * x[1] + u[1] ** 2]


def ring(m, x, u, p):
    return [x[1] ** 2 + x[2] ** 2]


def in_jax(function):
    return lambda x, u, p: jnp.array(function(jnp, x, u, p))


ROBOT = Robot(
    "economic",
    in_jax(rates),
    nx=NX,
    nu=NU,
    dt=DT,
    u_min=-2,
    u_max=2,
    params={"bend": 1.0},
    substeps=3,
    integrator="rk4",
)
OPTIONS = {
    "time_steps": STEPS.tolist(),
    "R_rate": 1,
    "x_max": 9,
    "costs": {
        "profit": Objective(in_jax(profit), -1),
        "lean": Cost(in_jax(lean), terminal_weight=1),
        "prize": Objective(in_jax(prize), terminal=True),
    },
    "constraints": {
        "power": Constraint(in_jax(power), upper=1),
        "ring": Constraint(in_jax(ring), upper=1),
    },
}


CONVERGED_AFTER_A_DELAY = {"iterations": 200, "tolerance": 1e-11, "delay": 1}


def random_case(seed, *, tracking=1.0):
    """`tracking` scales the weights that make the problem convex."""
    rng = np.random.default_rng(seed)

    def weights(count, n, scale):
        root = rng.normal(size=(count, n, n))
        return tracking * scale * (root @ root.mT / n + 0.3 * np.eye(n))

    def limits(count, n, least, most, share=0.7):
        return np.where(
            rng.random((count, n)) < share, rng.uniform(least, most, (count, n)), np.inf
        )

    return {
        "x0": rng.uniform(-0.1, 0.3, NX),
        "bend": rng.uniform(0.2, 1),
        "Q": weights(N + 1, NX, 0.5),
        "R": weights(N, NU, 0.5),
        "R_rate": weights(N, NU, 0.002),
        "lean": weights(N + 1, 1, 1),
        "profit": -rng.uniform(0.5, 4, N),
        "prize": rng.uniform(0.2, 2),
        "x_max": limits(N + 1, NX, 0.35, 0.5, 0.7),
        "u_min": -np.minimum(limits(N, NU, 0.3, 1.5), 2),
        "u_max": np.column_stack([limits(N, 1, 0.3, 1.5, 0.7 if tracking else 1), np.full(N, 1.5)]),
        "power": limits(N + 1, 1, 0.5, 1.5),
        "ring": limits(N + 1, 1, 0.2, 0.6),
    }


def pose(controller, case):
    controller.reset()
    controller.set_weights(Q=case["Q"], stages=slice(None))
    controller.set_weights(R=case["R"], R_rate=case["R_rate"])
    controller.set_cost("lean", weight=case["lean"], stages=slice(None))
    for name in ("profit", "prize"):
        controller.set_cost(name, weight=case[name])
    controller.set_bounds(**{name: case[name] for name in ("x_max", "u_min", "u_max")})
    for name in ("power", "ring"):
        controller.set_constraint(name, upper=case[name])
    return controller.step(case["x0"], params={"bend": case["bend"]})


@cache
def _solver():
    shapes = {name: np.shape(value) for name, value in random_case(0).items()}
    given = {name: ca.SX.sym(name, int(np.prod(shape))) for name, shape in shapes.items()}
    X, U = ca.SX.sym("X", NX, N), ca.SX.sym("U", NU, N)

    def at(function, x, u):
        return ca.vertcat(*function(ca, x, u, given))

    def squared(name, k, error):
        n = error.numel()
        return ca.bilin(given[name][k * n * n : (k + 1) * n * n].reshape((n, n)), error) / 2

    x, last, cost, rows = given["x0"], np.zeros(NU), 0, []
    for k, (step, before) in enumerate(zip(STEPS, [DT, *STEPS], strict=False)):
        u = U[:, k]
        errors = {"Q": x, "R": u, "R_rate": (u - last) / before, "lean": at(lean, x, u)}
        cost += step * sum(squared(name, k, error) for name, error in errors.items())
        cost += step * given["profit"][k] * at(profit, x, u)
        used, count = at(power, x, u), SUBSTEPS[k]
        for h in [step / count] * count:
            k1 = at(rates, x, u)
            k2 = at(rates, x + h / 2 * k1, u)
            k3 = at(rates, x + h / 2 * k2, u)
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + at(rates, x + h * k3, u))
        rows.append(ca.vertcat(x - X[:, k], used, at(ring, X[:, k], u)))
        x, last = X[:, k], u
    cost += (
        squared("Q", N, x) + squared("lean", N, at(lean, x, u)) + given["prize"] * at(prize, x, u)
    )
    problem = {
        "x": ca.vec(ca.vertcat(X, U)),
        "p": ca.vertcat(*given.values()),
        "f": cost,
        "g": ca.vertcat(*rows),
    }
    settings = {
        "print_level": 0,
        "sb": "yes",
        "tol": 1e-11,
        "bound_relax_factor": 0,
        "mu_init": 1e-4,
    }
    return ca.nlpsol("ipopt", "ipopt", problem, {"ipopt": settings, "print_time": False})


SUBSTEPS = [int(np.ceil(3 * step / DT - 1e-9)) for step in STEPS]


def ipopt(case, start=None):
    """The inputs, the cost and the multipliers, from rest or from a plan."""
    guess = np.hstack([start.x[1:], start.u]) if start else np.tile([*case["x0"], 0, 0], N)
    found = _solver()(
        x0=guess.ravel(),
        p=np.nan_to_num(np.concatenate([np.ravel(value) for value in case.values()])),
        lbx=np.hstack([np.full((N, NX), -np.inf), case["u_min"]]).ravel(),
        ubx=np.hstack([case["x_max"][1:], case["u_max"]]).ravel(),
        lbg=np.tile([0] * NX + [-np.inf] * 2, N),
        ubg=np.hstack([np.zeros((N, NX)), case["power"][:-1], case["ring"][1:]]).ravel(),
    )
    assert _solver().stats()["success"]
    z, of_bounds, of_rows = (found[name].full().reshape(N, -1) for name in ("x", "lam_x", "lam_g"))
    multipliers = {
        "x": np.vstack([np.zeros(NX), of_bounds[:, :NX]]),
        "u": of_bounds[:, NX:],
        "dynamics": of_rows[:, :NX],
        "power": np.append(of_rows[:, NX], 0)[:, None],
        "ring": np.append(0, of_rows[:, NX + 1])[:, None],
    }
    return z[:, NX:], float(found["f"]), multipliers


def as_settings(case):
    """What `pose` sets, as `as_jax` takes it."""
    return {
        **{name: case[name] for name in ("R", "R_rate", "x_max", "u_min", "u_max")},
        "Q": case["Q"][:-1],
        "Q_terminal": case["Q"][-1],
        "weights": {"lean": case["lean"][:-1], "profit": case["profit"], "prize": case["prize"]},
        "terminal_weights": {"lean": case["lean"][-1]},
        "upper": {name: case[name] for name in ("power", "ring")},
        "params": {"bend": case["bend"]},
    }
