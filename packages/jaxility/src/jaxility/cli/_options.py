"""The options file: template options at the top, then an optional [scenario]."""

import tomllib
from typing import Any

from jaxility._errors import JaxilityError
from jaxility._files import PathLike, as_path, read_text
from jaxility._names import choose_keys
from jaxility._scenario import Scenario

_SCENARIO_KEYS = ("x0", "steps", "x_ref", "u_ref", "params", "preview")


def read_options(path: PathLike | None) -> tuple[dict[str, Any], Scenario | None]:
    if path is None:
        return {}, None
    text = read_text(as_path("the options file", path), "the options file")
    try:
        options = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise JaxilityError(f"{path} is not valid TOML: {error}") from None
    tables = [options.pop(name) for name in list(options) if name.lower() == "scenario"]
    try:
        if len(tables) > 1:
            raise JaxilityError("it is given twice")
        return options, _scenario(tables[0]) if tables else None
    except JaxilityError as error:
        raise JaxilityError(f"{path}, [scenario]: {error}") from None


def _scenario(table: object) -> Scenario:
    fields = choose_keys("key", table, _SCENARIO_KEYS)
    if missing := [name for name in ("x0", "steps") if name not in fields]:
        raise JaxilityError(f"it needs {' and '.join(missing)}")
    return Scenario(**fields)
