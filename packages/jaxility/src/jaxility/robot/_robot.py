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

    A limit is a vector, or one number for all entries. `None` and infinities leave a side open.

    Args:
        name: Of the build's folder and of its C functions.
        dynamics: `f(x, u)`, or `f(x, u, params)` if `params` is given. It returns the rate of
            change of the state, with shape `(nx,)`. Whatever it closes over is compiled in.
        nx: How many states, from 1 to 200.
        nu: How many inputs, from 1 to 200.
        dt: The seconds between samples.
        u_min: The inputs' lower limits.
        u_max: The inputs' upper limits.
        x_min: The states' lower limits.
        x_max: The states' upper limits.
        discrete: `dynamics` returns the next state, in place of the rate.
        params: Names and default values, each a number or an array. They can change at run time.
        integrator: "rk4", "euler", "radau" or "gauss". "auto" is the cheapest that follows the
            dynamics within the limits.
        substeps: The integrator's steps in a sample, from 1 to 100. By default, as many as the
            dynamics need.
        soft_limits: By default, passing a state's limit is costly rather than infeasible.
        quaternions: Where each (w, x, y, z) in the state starts, to be tracked as an attitude.
        state_names: For plots and the manifest.
        input_names: For plots and the manifest.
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

        Args:
            path: The file. The robot may have up to 200 states.
            dt: The seconds between samples.
            floating_base: Frees or fixes the root link. By default it is as the file says.
            locked: Joints to make rigid. A list of names locks each at zero, or at its nearest
                limit. A mapping gives positions within the limits.
            passive: Joints that have no motor, and so no input.
            friction_width: Dry friction is `friction * tanh(speed / friction_width)`.
            integrator: By default, the cheapest that follows the joints' damping, friction and
                springs.
            substeps: By default, as few as that integrator needs.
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
