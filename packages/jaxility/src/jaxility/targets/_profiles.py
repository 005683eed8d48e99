from dataclasses import replace

from jaxility.targets._target import Accepted, Board, Budget, Npu, Target

KIB, MIB, GIB = 2**10, 2**20, 2**30
_ZIG, _GCC = Accepted("zig", "0.17", "0.17"), Accepted("gcc", "12", "15")
_ARMV8_2 = ("atomics", "asimdrdm", "asimdhp", "asimddp", "lrcpc")
# For a core that QEMU lacks, the nearest. With more instructions it would pass code that faults.
_QEMU_ARMV8_2, _QEMU_WITHOUT_SVE = "cortex-a76", "max,sve=off"


def _cortex_a(name: str, core: str, budget: Budget, qemu_cpu: str = _QEMU_ARMV8_2) -> Target:
    return Target(
        name=name,
        family=core,
        system="linux",
        architecture="aarch64",
        cpu=core.replace("-", "_"),
        gcc_flags=(f"-mcpu={core}",),
        cpu_features=_ARMV8_2,
        toolchains=(_ZIG, _GCC),
        budget=budget,
        realtime="soft",
        scheduler="PREEMPT_RT",
        qemu_cpu=qemu_cpu,
    )


def _cortex_m(core: str, fpu: str, budget: Budget, board: Board) -> Target:
    return Target(
        name=core,
        family=core,
        system="bare-metal",
        architecture="thumb",
        cpu=core.replace("-", "_"),
        gcc_flags=(f"-mcpu={core}", "-mthumb", "-mfloat-abi=hard", f"-mfpu={fpu}"),
        vector_bytes=0,
        double_precision_unit="-sp-" not in fpu,
        toolchains=(_GCC,),
        budget=budget,
        realtime="hard",
        scheduler="cyclic",
        board=board,
    )


PI5 = replace(
    _cortex_a("pi5", "cortex-a76", Budget("Raspberry Pi 5, 2 GB", None, 2 * GIB), "cortex-a76"),
    quirks=("throttles under sustained load without a cooler",),
)
CORTEX_A55 = replace(
    _cortex_a("cortex-a55", "cortex-a55", Budget("Radxa ZERO 3W, 1 GB", None, GIB)),
    quirks=("in-order core",),
)
CORTEX_A78 = _cortex_a("cortex-a78", "cortex-a78", Budget("Jetson Orin Nano, 4 GB", None, 4 * GIB))
CORTEX_A710 = replace(
    _cortex_a("cortex-a710", "cortex-a710", Budget("none", None, None), _QEMU_WITHOUT_SVE),
    # Many chips with this core ship with SVE switched off. All that implies it must go too.
    cpu="cortex_a710-sve-sve2-sve_bitperm-v9a+v8_5a",
    gcc_flags=("-mcpu=cortex-a710+nosve",),
    cpu_features=(*_ARMV8_2, "ilrcpc", "frint"),
    quirks=("NEON only, as SVE is often disabled",),
)
NEOVERSE_N1 = _cortex_a("neoverse-n1", "neoverse-n1", Budget("none", None, None), "neoverse-n1")
QUALCOMM_IQ10 = replace(
    _cortex_a("qualcomm-iq10", "qualcomm-iq10", Budget("none", None, None), _QEMU_WITHOUT_SVE),
    cpu="oryon_1",
    gcc_flags=("-march=armv8.4-a",),
    cpu_features=(*_ARMV8_2, "ilrcpc", "frint"),
    npu=Npu("Hexagon", 12.0),
    quirks=("GCC builds for generic Armv8.4, as only GCC 15 knows the Oryon core",),
)

CORTEX_M4 = replace(
    _cortex_m(
        "cortex-m4",
        "fpv4-sp-d16",
        Budget("STM32F405RG, main SRAM", MIB, 128 * KIB),
        Board("mps2-an386", 0x4000_4000, 25_000_000, 4 * MIB, 4 * MIB),
    ),
    quirks=("float64 runs in software",),
)
CORTEX_M7 = replace(
    _cortex_m(
        "cortex-m7",
        "fpv5-d16",
        Budget("STM32F767ZI", 2 * MIB, 512 * KIB),
        Board("mps2-an500", 0x4000_4000, 25_000_000, 4 * MIB, 4 * MIB),
    ),
    quirks=("needs a part with the optional double-precision unit",),
)
_CORTEX_M55 = _cortex_m(
    "cortex-m55",
    "auto",
    Budget("Corstone-300 (AN547), tightly coupled memories", 512 * KIB, 512 * KIB),
    Board("mps3-an547", 0x4930_3000, 32_000_000, 512 * KIB, 512 * KIB, uart_hz=25_000_000),
)
ETHOS_U55 = replace(_CORTEX_M55, name="ethos-u55", family="ethos-u55", npu=Npu("Ethos-U55", 0.5))
ETHOS_U65 = replace(_CORTEX_M55, name="ethos-u65", family="ethos-u65", npu=Npu("Ethos-U65", 1.0))

APPLE_SILICON = Target(
    name="apple-silicon",
    family="apple-silicon",
    system="darwin",
    architecture="aarch64",
    cpu="apple_m1",
    toolchains=(_ZIG,),
    npu=Npu("Apple Neural Engine", None),
)
HOST_DARWIN = Target(
    name="host-darwin",
    family="host-darwin",
    system="darwin",
    architecture="host",
    toolchains=(_ZIG,),
)
HOST_LINUX = Target(
    name="host-linux",
    family="host-linux",
    system="linux",
    architecture="host",
    toolchains=(_ZIG, _GCC),
)
X86_64_V4 = Target(
    name="x86-64-v4",
    family="x86-64-v4",
    system="linux",
    architecture="x86_64",
    # Left to themselves, compilers split each vector in two.
    cpu="x86_64_v4-prefer_256_bit",
    gcc_flags=("-march=x86-64-v4", "-mprefer-vector-width=512"),
    cpu_features=("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    vector_bytes=64,
    toolchains=(_ZIG, _GCC),
    quirks=("AVX-512; a model of a few states is mostly padding",),
)


def _mock(name: str, like: Target) -> Target:
    return Target(
        name=name,
        family=name,
        system="host",
        architecture="host",
        vector_bytes=like.vector_bytes,
        double_precision_unit=like.double_precision_unit,
        toolchains=(_ZIG, _GCC),
        budget=like.budget,
        realtime=like.realtime,
        scheduler=like.scheduler,
        quirks=(f"host code with the precision, vector width and budget of {like.name}",),
    )


MOCK_CORTEX_A = _mock("mock-cortex-a", PI5)
MOCK_CORTEX_M = _mock("mock-cortex-m", CORTEX_M4)

PROFILES = (
    *(HOST_LINUX, HOST_DARWIN, APPLE_SILICON, X86_64_V4),
    *(PI5, CORTEX_A55, CORTEX_A78, CORTEX_A710, NEOVERSE_N1, QUALCOMM_IQ10),
    *(CORTEX_M4, CORTEX_M7, ETHOS_U55, ETHOS_U65),
    *(MOCK_CORTEX_A, MOCK_CORTEX_M),
)
"""Every supported `Target`. Each also has a name of its own here, such as `PI5`."""
