import enum


class Feature(enum.StrEnum):
    """What some back ends can do and others cannot. Manifests store these values."""

    FLOAT32 = "float32"
    NEW_BOUNDS = "new bounds"
    """Bounding or softening, at run time, an entry that was not so in the build."""
    INSTRUCTION_COUNTS = "instruction counts"
    """Under QEMU, which takes that the code never reads the clock."""
    IMPLICIT_LQR = "LQR with an implicit integrator"
    GAUSS_RATE_COST = "R_rate with the gauss integrator"
    LEGS = "gaits or whole-body contact"
    ESTIMATION = "estimator"
    RECORDER = "flight recorder"
    """It takes a workspace that holds all of the solver's memory."""
    TUNING = "tuning"
    """Settings that trade nothing but time, among which a race finds the fastest."""
