"""The signed record of a build. Nothing here imports JAX or CasADi."""

from jaxility.manifest._keys import keygen
from jaxility.manifest._records import Manifest

__all__ = ["Manifest", "keygen"]
