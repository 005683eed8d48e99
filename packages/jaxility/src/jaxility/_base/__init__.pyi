from . import checks as checks
from ._cache import digest as digest, recall as recall, remember as remember
from ._errors import (
    JaxilityError as JaxilityError,
    MissingToolError as MissingToolError,
    ModelWarning as ModelWarning,
    VerificationError as VerificationError,
    warn as warn,
)
from ._files import (
    MAX_FILE_BYTES as MAX_FILE_BYTES,
    MAX_TEXT_BYTES as MAX_TEXT_BYTES,
    PathLike as PathLike,
    as_path as as_path,
    create as create,
    read_head as read_head,
    read_regular as read_regular,
    read_text as read_text,
    refuse_windows as refuse_windows,
    reporting as reporting,
    write_files as write_files,
)
from ._home import cache_folder as cache_folder, keys_folder as keys_folder
from ._names import (
    choose as choose,
    choose_keys as choose_keys,
    registered as registered,
    unknown as unknown,
)
from ._scripts import defined_in as defined_in
from .checks import Array as Array
