from ._backend import Native as Native
from ._sensitivity import sensitivity_library as sensitivity_library
