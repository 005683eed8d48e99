from ._folder import Verified as Verified, verify_folder as verify_folder
from ._keys import (
    TrustedKeys as TrustedKeys,
    find_signing_key as find_signing_key,
    key_id as key_id,
    keygen as keygen,
    personal_key_path as personal_key_path,
    public_path as public_path,
    trusted as trusted,
)
from ._publish import check_replaceable as check_replaceable, publish as publish
from ._records import (
    MANIFEST_FILE as MANIFEST_FILE,
    BinariesRecord as BinariesRecord,
    CompositionRecord as CompositionRecord,
    EstimatorRecord as EstimatorRecord,
    File as File,
    Manifest as Manifest,
    ProblemRecord as ProblemRecord,
    RobotRecord as RobotRecord,
    SourcesRecord as SourcesRecord,
    System as System,
    TargetRecord as TargetRecord,
    unbounded as unbounded,
)
from ._statement import chain_of as chain_of, sign as sign
