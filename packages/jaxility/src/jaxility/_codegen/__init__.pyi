from ._calls import (
    ABOUT as ABOUT,
    CHECKPOINT as CHECKPOINT,
    MOST_RECORDING_BYTES as MOST_RECORDING_BYTES,
    NAMES as NAMES,
    OBSERVE as OBSERVE,
    STEP as STEP,
    TIME as TIME,
)
from ._printer import (
    Place as Place,
    Printer as Printer,
    indented as indented,
    within as within,
)
from ._project import (
    Implementation as Implementation,
    Project as Project,
    Work as Work,
    rename as rename,
    room_for as room_for,
    write_project as write_project,
)
from ._recorder import plan_ring as plan_ring
from ._reserved import SCRATCH_FOLDER as SCRATCH_FOLDER
from ._text import (
    braced as braced,
    identifier as identifier,
    initialiser as initialiser,
    literal as literal,
    macro_names as macro_names,
    read_sources as read_sources,
)
