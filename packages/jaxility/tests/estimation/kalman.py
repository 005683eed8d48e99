"""The textbook filter in NumPy, with the covariance itself, and derivatives by complex steps."""

import numpy as np


def multiply(p, q):
    return np.append(
        p[0] * q[0] - p[1:] @ q[1:], p[0] * q[1:] + q[0] * p[1:] + np.cross(p[1:], q[1:])
    )


def rk4(f, dt):
    def step(z, u):
        k1 = f(z, u)
        k2 = f(z + dt / 2 * k1, u)
        k3 = f(z + dt / 2 * k2, u)
        return z + dt / 6 * (k1 + 2 * k2 + 2 * k3 + f(z + dt * k3, u))

    return step


def slopes(f, size):
    return np.column_stack([f(1e-30j * unit).imag * 1e30 for unit in np.eye(size)])


class Flat:
    plus, minus = staticmethod(np.add), staticmethod(np.subtract)


class Turning:
    """Values that start with a quaternion."""

    @staticmethod
    def plus(z, error):
        q = multiply(z[:4], np.append(1, error[:3] / 2))
        return np.append(q / np.sqrt(q @ q), z[4:] + error[3:])

    @staticmethod
    def minus(z, origin):
        turn = multiply(origin[:4] * [1, -1, -1, -1], z[:4])
        return np.append(2 * turn[1:] / turn[0], z[4:] - origin[4:])


class Kalman:
    def __init__(self, z, P, Q, R, space=Flat):
        self.z, self.P, self.Q, self.R, self.space = np.array(z, float), P, Q, R, space

    def predict(self, step):
        plus, minus, n = self.space.plus, self.space.minus, len(self.P)
        following = plus(step(self.z), np.zeros(n))
        A = slopes(lambda error: minus(step(plus(self.z, error)), following), n)
        self.z, self.P = following, A @ self.P @ A.T + self.Q

    def correct(self, measure, y):
        there = ~np.isnan(y)
        H = slopes(lambda error: measure(self.space.plus(self.z, error)), len(self.P))[there]
        R = self.R[np.ix_(there, there)]
        K = np.linalg.solve(H @ self.P @ H.T + R, H @ self.P).T
        kept = np.eye(len(self.P)) - K @ H
        self.z = self.space.plus(self.z, K @ (y - measure(self.z))[there])
        self.P = kept @ self.P @ kept.T + K @ R @ K.T


def random_covariance(rng, deviations):
    root = np.eye(len(deviations)) + 0.3 * rng.normal(size=(len(deviations),) * 2)
    return np.outer(deviations, deviations) * (root @ root.T)
