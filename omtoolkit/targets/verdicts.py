"""What a target says of a model or a plan."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from omtoolkit.runtime.support.messages import joined


class Verdict(StrEnum):
    """What the device makes of a model or a plan. Of several, the first decides."""

    UNSUPPORTED = "unsupported"
    UNSAFE = "unsafe"
    WRONG_RESULT = "wrong_result"
    WRONG_UPDATE = "wrong_update"
    UNVERIFIED = "unverified"
    OK = "ok"

    def __repr__(self) -> str:
        return repr(self.value)


_ORDER = {verdict: position for position, verdict in enumerate(Verdict)}


@dataclass(frozen=True)
class Finding:
    """One thing that a target refuses or gets wrong. `reason` ends with `remedy`, if any."""

    verdict: Verdict
    kernel_index: int | None
    reason: str
    remedy: str = ""

    @property
    def cause(self) -> str:
        return self.reason.removesuffix(f"; {self.remedy}")

    def with_remedy(self, remedy: str) -> "Finding":
        cause = self.cause if self.remedy else self.reason  # `cause` drops any mentions.
        return replace(self, reason=cause + "; " + remedy, remedy=remedy)


def by_severity(found: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(found, key=lambda finding: _ORDER[finding.verdict]))


@dataclass(frozen=True, repr=False)
class CheckReport:
    """The result of `om.check`: the `verdict`, and the `reasons` for it.

    `warnings` are traps in how the files are used. They do not change the verdict.
    """

    findings: tuple[Finding, ...]
    warnings: tuple[str, ...] = ()
    subject: str = ""  # The target, in words.

    @property
    def verdict(self) -> Verdict:
        return self.findings[0].verdict if self.findings else Verdict.OK

    @property
    def reasons(self) -> list[str]:
        """A sentence for each finding, the gravest first."""
        return [finding.reason for finding in self.findings]

    def __repr__(self) -> str:
        notes = (*self.reasons, *("warning: " + text for text in self.warnings))
        return joined("\n  ", (f"verdict: {self.verdict} (for {self.subject})", *notes))
