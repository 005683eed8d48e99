"""The kinds of robot, and how one is made from a file or from another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, PathLike, as_path, checks
from jaxility.robot import formats
from jaxility.robot._articulated import ArticulatedSystem
from jaxility.robot._centroidal import CentroidalSystem
from jaxility.robot._feet import Sole, read_feet
from jaxility.robot._implicit import ImplicitSystem
from jaxility.robot._stance import natural_stance
from jaxility.robot._system import ControlSystem
from jaxility.robot.rigid import lock_loose_objects


class Robot(ControlSystem):
    """JAX dynamics with their sizes, sample time and limits.

    `dynamics(x, u)` returns the rate of change of the state or, if `discrete`, the next state.
    With `params` it is `dynamics(x, u, params)`, and those values can be changed at run time.
    A limit is a vector or one number for all; `None` and infinities leave a side open.
    A sample takes `substeps` steps of the `integrator`: "rk4", "euler", "radau" or "gauss". By
    default they are the cheapest that follow the dynamics within the limits.
    With `soft_limits`, passing a state limit is costly rather than infeasible.
    `quaternions` lists where each (w, x, y, z) in the state starts, to be tracked as an attitude.
    """

    @staticmethod
    def implicit(
        name: str,
        residual: Callable[..., Any],
        *,
        nx: int,
        nu: int,
        nz: int = 0,
        dt: float,
        z_guess: ArrayLike | None = None,
        **settings: Any,
    ) -> "ImplicitRobot":
        """Dynamics as `residual(x_dot, x, z, u) = 0`, with `params` last if there are any.

        Its `nx + nz` equations must give `x_dot` and the algebraic variables `z`: a DAE's index is
        1. Newton's method starts from `z_guess`, or zeros. The other settings are `Robot`'s.
        """
        return ImplicitRobot(
            name, residual, nx=nx, nu=nu, nz=nz, dt=dt, z_guess=z_guess, **settings
        )

    @staticmethod
    def from_file(
        path: PathLike,
        *,
        dt: float = 0.01,
        floating_base: bool | None = None,
        locked: Iterable[str] | Mapping[str, float] = (),
        passive: Iterable[str] = (),
        friction_width: float = 0.05,
        integrator: str = "auto",
        substeps: int | None = None,
    ) -> "ArticulatedRobot":
        """Read a URDF or MJCF file. What it holds and we do not model is a warning or an error.

        `floating_base` overrides the file. `locked` lists joints, or maps them to positions.
        `passive` lists joints that have no motor. Dry friction is smoothed over speeds of
        `friction_width`. By default `integrator` and `substeps` are the cheapest that follow the
        joints' damping, friction and springs.
        """
        mechanism = formats.read_file(as_path("the robot's file", path))
        mechanism, locked = lock_loose_objects(mechanism, locked)
        return ArticulatedRobot(
            mechanism,
            dt=dt,
            floating_base=floating_base,
            locked=locked,
            passive=passive,
            friction_width=friction_width,
            integrator=integrator,
            substeps=substeps,
        )

    @staticmethod
    def from_jaxterity(robot: object, *, dt: float = 0.01, **settings: Any) -> "ArticulatedRobot":
        """Take a Jaxterity robot with its calibration. The arguments are those of `from_file`."""
        return ArticulatedRobot(formats.read_jaxterity(robot), dt=dt, **settings)


class ImplicitRobot(ImplicitSystem, Robot):
    """An implicit ODE or a DAE. `Robot.implicit` makes these."""


class CentroidalRobot(CentroidalSystem, Robot):
    """One rigid body, moved by the ground's force on each foot.

    The state is the centre of mass, a quaternion, the velocity in the world and the body rates. The
    inputs are each foot's force, in the world's axes. The parameters are `feet`, their positions in
    the world; `contact`, 1 for each foot on the ground and 0 for each in the air; and `mass`.
    A negative contact, or a mass that is not positive, makes the dynamics NaN.
    """


class ArticulatedRobot(ArticulatedSystem, Robot):
    """A tree of rigid bodies. `Robot.from_file` and `Robot.from_jaxterity` make these.

    The state is (q, v), named in `state_names`, and the inputs are the driven joints' efforts. The
    methods are JAX functions.
    """

    def stance(self, feet: Sequence[str | Sole]) -> Array:
        """A configuration in which it stands on these feet, with its legs bent, on the floor."""
        return natural_stance(self, read_feet(self, feet))

    def centroidal(self, feet: Sequence[str], q: ArrayLike | None = None) -> CentroidalRobot:
        """This robot as one rigid body, frozen in configuration `q`, standing on these frames."""
        if not self._tree.floating:
            raise JaxilityError("only a robot with a floating base has a centroidal model")
        if isinstance(feet, str) or not isinstance(feet, Sequence):
            raise JaxilityError(f"feet must be a list of frame names; got {feet!r}")
        q = self.neutral if q is None else checks.vector("q", q, self.nq)
        M, centre = self._exactly(self.mass_matrix, q), self._exactly(self.centre_of_mass, q)
        places = self._exactly(lambda q: [self.frame_pose(q, foot).position for foot in feet], q)
        inertia = M[3:6, 3:6] - M[3:6, :3] @ M[:3, 3:6] / M[0, 0]
        return CentroidalRobot(
            self.name,
            mass=M[0, 0],
            inertia=inertia,
            feet=places,
            position=centre,
            attitude=q[3:7],
            gravity=self._tree.gravity,
            dt=self.dt,
        )
