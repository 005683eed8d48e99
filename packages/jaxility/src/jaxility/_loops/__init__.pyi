from ._animate import check_animation_path as check_animation_path, check_drawable as check_drawable
from ._benchmark import Benchmark as Benchmark, benchmark as benchmark, measure as measure
from ._campaign import Draw as Draw, campaign as campaign
from ._campaign_report import Campaign as Campaign
from ._connection import find_station as find_station
from ._hil import HilResult as HilResult, run_hil as run_hil
from ._knobs import merged as merged
from ._plot import check_plot_path as check_plot_path
from ._race import find_peer as find_peer
from ._simulate import (
    Simulation as Simulation,
    count_reasons as count_reasons,
    simulate as simulate,
    why_not_ok as why_not_ok,
)
from ._spread import spread_about as spread_about
from ._tune import Tuned as Tuned, tune as tune
