"""Finish a batch of A + B → C early, and never let the reactor be able to run away.

B is dosed into a tank of A, and the reaction gives off heat. Dose too fast, and so much B waits
unreacted that the tank would boil if its cooling failed.

uv run python examples/gallery/reactor.py
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility
from jaxility import Constraint, Objective

# In hours, m³, kmol, MJ and °C.
CHARGE, FEED, FEED_TEMPERATURE = 4.0, 8.0, 25.0  # of A; of B in each m³
HEAT, CAPACITY, COOLING = 120.0, 3.5, 4.0  # for each kmol; for each m³ and K; for each hour and K
FULL, HOTTEST, BOILING = 1.55, 80.0, 100.0


def dynamics(x, u):
    (a, b, volume, tank), (dosing, jacket) = x, u
    made = 2 * jnp.exp(7000 * (1 / 343 - 1 / (tank + 273))) * a * b / volume
    heating = (
        HEAT * made + COOLING * (jacket - tank) + CAPACITY * dosing * (FEED_TEMPERATURE - tank)
    )
    return jnp.array([-made, FEED * dosing - made, dosing, heating / (CAPACITY * volume)])


def without_cooling(x, u):
    """The temperature once all the B in the tank has reacted."""
    _, b, volume, tank = x
    return tank + HEAT * b / (CAPACITY * volume)


start = [CHARGE, 0, 1, 40]
limits = {"u_min": [0, 20], "u_max": [0.6, 90], "x_max": [np.inf, np.inf, FULL, HOTTEST]}
reactor = jaxility.Robot("reactor", dynamics, nx=4, nu=2, dt=1 / 60, **limits)
options = {
    "horizon": 40,
    "Q": 0,  # there is no set point: the cost is the A that is left
    "R": 0,
    "R_rate": [0.01, 1e-6],
    "costs": {"left": Objective(lambda x, u: x[0])},
    "constraints": {"safe": Constraint(without_cooling, upper=BOILING)},
}
artifact = jaxility.build(reactor, template_options=options)
run = jaxility.simulate(artifact, jaxility.Scenario(start, steps=180))

minutes, converted = np.arange(len(run.x)), 1 - run.x[:, 0] / CHARGE
tank, worst = run.x[:, 3], without_cooling(run.x.T, None)
print(f"95% of A had reacted after {np.interp(0.95, converted, minutes):.0f} minutes")
print(f"the tank reached {tank.max():.1f} °C; with no cooling, it could reach {worst.max():.1f} °C")

figure, axes = plt.subplot_mosaic("ab;ac", figsize=(9, 3.6), sharex=True, layout="constrained")
axes["a"].plot(minutes, worst, "C3", label="if the cooling failed")
axes["a"].plot(minutes, tank, "C1", label="tank")
axes["a"].stairs(run.u[:, 1], minutes, baseline=None, lw=1.5, label="jacket")
axes["a"].hlines([HOTTEST, BOILING], 0, minutes[-1], "grey", ":")
axes["a"].set(xlabel="minutes", ylabel="°C")
axes["a"].legend(frameon=False)
axes["b"].stairs(run.u[:, 0], minutes, baseline=None, lw=1.5)
axes["b"].set(ylabel="dosing, m³/h")
axes["c"].plot(minutes, 100 * converted)
axes["c"].set(xlabel="minutes", ylabel="A reacted, %")
figure.savefig("build/reactor.png")
