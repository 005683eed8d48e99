"""Constant indices out of range, which JAX clamps or drops without a word."""

import warnings

import jaxpr_core as jc
from jaxility._errors import ModelWarning


class StrayLog:
    """Keeps the equations that miss on every visit. A loop may well run off the end on its last
    step and mask the result, as JAX's own do."""

    def __init__(self) -> None:
        self._missed: dict[int, tuple[jc.Site, str]] = {}
        self._hit: dict[int, jc.Site] = {}  # the site keeps its equation's id taken

    def note(self, site: jc.Site, fault: str | None) -> None:
        if fault is None:
            self._hit[id(site.eqn)] = site
        else:
            self._missed.setdefault(id(site.eqn), (site, fault))

    def warn(self) -> None:
        strays = (stray for key, stray in self._missed.items() if key not in self._hit)
        for source, fault in dict.fromkeys((site.source, fault) for site, fault in strays):
            warnings.warn(f"{source}: {fault}" if source else fault, ModelWarning, stacklevel=4)
