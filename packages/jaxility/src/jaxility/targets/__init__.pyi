from ._companion import companion_library as companion_library, plugin_library as plugin_library
from ._dependency import Dependency as Dependency
from ._emulator import describe_emulator as describe_emulator, emulator as emulator
from ._footprint import (
    check_budget as check_budget,
    firmware_footprint as firmware_footprint,
    static_footprint as static_footprint,
    with_budget as with_budget,
)
from ._host import (
    find_target as find_target,
    this_machine as this_machine,
    why_not_here as why_not_here,
)
from ._profiles import (
    APPLE_SILICON as APPLE_SILICON,
    CORTEX_A55 as CORTEX_A55,
    CORTEX_A78 as CORTEX_A78,
    CORTEX_A710 as CORTEX_A710,
    CORTEX_M4 as CORTEX_M4,
    CORTEX_M7 as CORTEX_M7,
    ETHOS_U55 as ETHOS_U55,
    ETHOS_U65 as ETHOS_U65,
    HOST_DARWIN as HOST_DARWIN,
    HOST_LINUX as HOST_LINUX,
    MOCK_CORTEX_A as MOCK_CORTEX_A,
    MOCK_CORTEX_M as MOCK_CORTEX_M,
    NEOVERSE_N1 as NEOVERSE_N1,
    PI5 as PI5,
    PROFILES as PROFILES,
    QUALCOMM_IQ10 as QUALCOMM_IQ10,
    X86_64_V4 as X86_64_V4,
)
from ._recipe import (
    C_FLAGS as C_FLAGS,
    FIRMWARE_C_FLAGS as FIRMWARE_C_FLAGS,
    FIRMWARE_LINK_FLAGS as FIRMWARE_LINK_FLAGS,
    SHAREABLE_C_FLAGS as SHAREABLE_C_FLAGS,
    Recipe as Recipe,
    compiled as compiled,
    prepare_to_link as prepare_to_link,
    recipe_for as recipe_for,
)
from ._support import support as support
from ._target import Footprint as Footprint, Precision as Precision, Target as Target
from ._toolchain import Toolchain as Toolchain, find_toolchain as find_toolchain
