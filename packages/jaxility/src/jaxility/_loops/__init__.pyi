from ._animate import check_animation_path as check_animation_path, check_drawable as check_drawable
from ._benchmark import Benchmark as Benchmark, benchmark as benchmark, measure as measure
from ._campaign import Draw as Draw, campaign as campaign
from ._campaign_report import Campaign as Campaign
from ._connection import find_station as find_station
from ._hil import HilResult as HilResult, run_hil as run_hil
from ._knobs import merged as merged
from ._mcap import check_mcap_path as check_mcap_path
from ._plot import check_plot_path as check_plot_path
from ._race import find_peer as find_peer
from ._replay import Replay as Replay, replay as replay
from ._rerun import Call as Call
from ._simulate import (
    Simulation as Simulation,
    count_reasons as count_reasons,
    scenario_for as scenario_for,
    simulate as simulate,
    why_not_ok as why_not_ok,
)
from ._spread import spread_about as spread_about
from ._subject import Subject as Subject, subject_of as subject_of
from ._tune import Tuned as Tuned, tune as tune
