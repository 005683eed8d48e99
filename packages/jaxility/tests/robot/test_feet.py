import itertools

import numpy as np
from scipy.optimize import linprog

from jaxility.robot import Foot, cone


def test_a_soles_cone_is_what_its_corners_can_do():
    (x, y), friction, rng = (0.1, 0.04), 0.7, np.random.default_rng(0)
    rows, slope = cone(Foot("sole", None, (x, y)), friction, np), friction / np.sqrt(2)
    edges = []
    for a, b, c, d in itertools.product([1, -1], repeat=4):
        force = [c * slope, d * slope, 1]
        edges.append([*force, *np.cross([a * x, b * y, 0], force)])
    wrenches = rng.uniform(-1, 1, (150, 6)) * [0.55, 0.55, 0, 0.045, 0.11, 0.04] + np.eye(6)[2]
    possible = [linprog(np.zeros(16), A_eq=np.transpose(edges), b_eq=w).success for w in wrenches]
    assert 20 < sum(possible) < 130
    assert ((wrenches @ rows.T).max(axis=1) <= 0).tolist() == possible
