"""From a tested build to a release: push, promote, roll back and verify."""

from drydock.steps.release.candidate import Pushed, attach_smoke, fetch_build_info, push
from drydock.steps.release.gate import Standing, standing
from drydock.steps.release.promotion import Promoted, PromoteOptions, promote
from drydock.steps.release.scan import ScanOptions
from drydock.steps.release.signing import signer_from, trust_from
from drydock.steps.release.undoing import RollbackOptions, RolledBack, rollback
from drydock.steps.release.verification import Verified, VerifyOptions, verify

__all__ = [
    "PromoteOptions",
    "Promoted",
    "Pushed",
    "RollbackOptions",
    "RolledBack",
    "ScanOptions",
    "Standing",
    "Verified",
    "VerifyOptions",
    "attach_smoke",
    "fetch_build_info",
    "promote",
    "push",
    "rollback",
    "signer_from",
    "standing",
    "trust_from",
    "verify",
]
