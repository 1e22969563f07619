"""Folds equal errors into findings, and puts an error into words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ranktop_core.diagnosis.case import Case, Error
from ranktop_core.diagnosis.exits import FAULTS, signal_name
from ranktop_core.frames import describe_frame, is_library
from ranktop_core.rules.rule import Rule
from ranktop_core.snapshot import Finding, Role, Verdict
from ranktop_core.text import shorten
from ranktop_core.words import say

MAX_FINDINGS = 60
ROLE_ORDER: tuple[Role, ...] = ("cause", "follow-on", "warning", "teardown")
_SAY_NOTHING = ("launcher.child-failed", "python.cut-traceback")
_UNKNOWN_TO_RULES = ("python.exception", "cann.unknown-code")


def shown_role(rule: Rule) -> Role:
    return "follow-on" if rule.role == "wrapper" else rule.role


def kind_of(error: Error) -> tuple[str, str | None]:
    """Errors of one kind are one finding."""
    is_unknown = error.rule.id in _UNKNOWN_TO_RULES
    detail = error.incident.values.get("code") or (error.incident.exception or "").partition(":")[0]
    return error.rule.id, detail if is_unknown else None


def headline(error: Error) -> str:
    incident = error.incident
    if error.rule.id in _UNKNOWN_TO_RULES:
        text = shorten(incident.quotes[0].text, 200)
    elif code := incident.values.get("code"):
        text = f"{error.rule.title} ({code})"
    else:
        text = error.rule.title
    if incident.frame and not is_library(incident.frame.file) and error.rule.role != "teardown":
        return say("{error}, in {place}", error=text.rstrip("."), place=describe_frame(incident.frame))
    return text.rstrip(".")


def explained(error: Error) -> str:
    if error.rule.id in _UNKNOWN_TO_RULES or not error.rule.explanation:
        return say("{headline}.", headline=headline(error))
    return say("{headline}. {explanation}", headline=headline(error), explanation=error.rule.explanation)


def fold_findings(case: Case, verdict: Verdict | None, lead: Error | None) -> list[Finding]:
    groups: dict[tuple[object, ...], list[Error]] = defaultdict(list)
    for error in case.errors:
        if error.rule.id not in _SAY_NOTHING or error is lead:
            groups[kind_of(error), error.survived, error.is_of_earlier_run, error.attempt].append(error)
    findings = _shutdown_findings(case, verdict) if verdict else []
    for group in groups.values():
        first = group[0]
        role = shown_role(first.rule)
        if first.survived and role != "teardown":
            role = "warning"
        elif lead in group and first.rule.role != "follow-on":
            role = "cause"
        elif role == "cause" and verdict and (first.rule.is_vague or first.rule.category == "external_signal"):
            role = "follow-on"
        summary = headline(first)
        if first.is_of_earlier_run:
            summary = say("{error} (in an earlier run)", error=summary)
        elif first.survived and role == "warning":
            summary = say("{error} (the job went on)", error=summary)
        findings.append(
            Finding(
                rule=first.rule.id,
                role=role,
                category=first.rule.category,
                summary=summary,
                fix=first.rule.fix,
                ranks=tuple(sorted({error.rank for error in group if error.rank is not None})),
                count=sum(error.count for error in group),
                evidence=first.evidence,
                at=first.at,
                attempt=first.attempt,
            )
        )
    return in_order(findings)


def _shutdown_findings(case: Case, verdict: Verdict) -> list[Finding]:
    """Signals and crashes draw the eye, so it is said outright that they only followed."""
    findings = []
    cleaned = [log.evidence(fact.line, fact.text) for log, fact in case.facts() if fact.kind == "cleaned-up"]
    if cleaned:
        summary = say("The launcher signalled the remaining ranks; that is only the shutdown")
        findings.append(Finding("shutdown", "teardown", None, summary, count=len(cleaned), evidence=(cleaned[0],)))
    crashes = [exit for exit in case.exits if exit.signal in FAULTS]
    if crashes and verdict.category != "crash":
        summary = say("A process crashed afterwards ({signal})", signal=signal_name(crashes[0].signal or 0))
        ranks = tuple(sorted({exit.rank for exit in crashes if exit.rank is not None}))
        findings.append(Finding("later-crash", "follow-on", "crash", summary, "", ranks, 1, (crashes[0].evidence,)))
    return findings


def in_order(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: ROLE_ORDER.index(finding.role))[:MAX_FINDINGS]
