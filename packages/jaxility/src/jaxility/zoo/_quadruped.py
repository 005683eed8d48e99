"""An invented quadruped of 15 kg as one rigid body. Feet: front left and right, then the hind."""

from typing import Any

import numpy as np

from jaxility.robot import CentroidalRobot, Preset, Scenario

FEET = np.array([[0.19, 0.14, 0], [0.19, -0.14, 0], [-0.19, 0.14, 0], [-0.19, -0.14, 0]])
HEIGHT, DT = 0.3, 0.02
STANCE = 10
"""Samples for which a diagonal pair of feet is on the ground, in a trot."""


class Quadruped(Preset, CentroidalRobot):
    def options(self, template: str) -> dict[str, Any]:
        stiff = np.repeat([500, 400, 10, 1], [3, 4, 3, 3])  # it has no legs to shake
        own = {"Q": stiff, "friction": 0.4, "force_max": 200}
        return own if template == "CentroidalMPC" else {}

    def scenario(self, template: str) -> Scenario:
        """Stand, then trot off at 0.6 m/s, each foot landing under its hip at mid-stance."""
        k = np.arange(300)  # the last hundred are only ever previewed
        speed = np.where(k >= 4 * STANCE, 0.6, 0)
        x_ref = np.tile(np.pad(self.neutral, (0, 6)), (len(k), 1))
        x_ref[:, 0], x_ref[:, 7] = (np.cumsum(speed) - speed) * DT, speed

        phase = k // STANCE
        contact = (phase[:, None] % 2 == [0, 1, 1, 0]) | (phase[:, None] < 2)
        feet = FEET + np.outer(x_ref[phase * STANCE + STANCE // 2, 0], [1, 0, 0])[:, None]
        params = {"contact": contact, "feet": feet}
        return Scenario(x0=x_ref[0], steps=200, x_ref=x_ref, params=params, preview=True)


def quadruped() -> Quadruped:
    inertia, position = [0.16, 0.47, 0.52], [0, 0, HEIGHT]
    return Quadruped("quadruped", mass=15, inertia=inertia, feet=FEET, position=position, dt=DT)
