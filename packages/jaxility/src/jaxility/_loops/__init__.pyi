from ._animate import check_animation_path as check_animation_path, check_drawable as check_drawable
from ._benchmark import Benchmark as Benchmark, benchmark as benchmark, measure as measure
from ._connection import find_station as find_station
from ._hil import HilResult as HilResult, run_hil as run_hil
from ._plot import check_plot_path as check_plot_path
from ._race import find_peer as find_peer
from ._simulate import (
    Simulation as Simulation,
    count_reasons as count_reasons,
    simulate as simulate,
    why_not_ok as why_not_ok,
)
