"""The machines that jaxility compiles for, as data."""

from jaxility.targets._profiles import (
    APPLE_SILICON,
    CORTEX_A55,
    CORTEX_A78,
    CORTEX_A710,
    CORTEX_M4,
    CORTEX_M7,
    ETHOS_U55,
    ETHOS_U65,
    HOST_DARWIN,
    HOST_LINUX,
    MOCK_CORTEX_A,
    MOCK_CORTEX_M,
    NEOVERSE_N1,
    PI5,
    PROFILES,
    QUALCOMM_IQ10,
)
from jaxility.targets._target import Target

__all__ = [
    "APPLE_SILICON",
    "CORTEX_A55",
    "CORTEX_A78",
    "CORTEX_A710",
    "CORTEX_M4",
    "CORTEX_M7",
    "ETHOS_U55",
    "ETHOS_U65",
    "HOST_DARWIN",
    "HOST_LINUX",
    "MOCK_CORTEX_A",
    "MOCK_CORTEX_M",
    "NEOVERSE_N1",
    "PI5",
    "PROFILES",
    "QUALCOMM_IQ10",
    "Target",
]
