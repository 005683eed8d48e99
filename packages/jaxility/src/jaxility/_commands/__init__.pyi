from ._all import COMMANDS as COMMANDS
from ._arguments import (
    Board as Board,
    Cluster as Cluster,
    Options as Options,
    with_signature as with_signature,
)
from ._options_file import (
    parse_options as parse_options,
    read_composition as read_composition,
    read_options as read_options,
    read_scenario as read_scenario,
    read_spread as read_spread,
)
from ._report import Report as Report, as_data as as_data, progress as progress
from ._results import (
    bench_rows as bench_rows,
    loop_failure as loop_failure,
    loop_rows as loop_rows,
    outcome as outcome,
    path_rows as path_rows,
    summary as summary,
)
from ._stored import is_stored as is_stored
