"""The errors and exits of one job, each with its rank and attempt: what a verdict is chosen from."""

from __future__ import annotations

import signal
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ranktop_core.diagnosis.directory import Directory, OnHost
from ranktop_core.diagnosis.logbook import Entry, LogBook, StreamLog
from ranktop_core.logs.facts import Fact
from ranktop_core.logs.incident import Incident
from ranktop_core.rules.base import RuleBase
from ranktop_core.rules.rule import Rule
from ranktop_core.snapshot import Evidence

# This much training after an error shows that the job lived through it.
STEPS_THAT_CLEAR = 3
# An uncaught error can be followed by what stdout had buffered, but not by more than this.
LINES_THAT_CLEAR_A_FATAL = 500
# How far the exit status stands below its heading in torchrun's summary, at most.
ENTRY_LINES = 12
_SIDE_ERRORS = ("python.exception", "python.cut-traceback", "helper.broken-pipe")
_FILE_TROUBLE = ("system.missing-file", "system.file-refused")


class Exit(NamedTuple):
    rank: int | None
    status: int | None
    evidence: Evidence
    attempt: int = 0
    cleaned_up: bool = False
    oom_evidence: Evidence | None = None
    place: tuple[str, int] | None = None
    """The stream and line, for one that a launcher reported."""
    seen_first: bool = False
    """The launcher saw it before any other."""

    @property
    def signal(self) -> int | None:
        if self.status is None or 0 <= self.status <= 128 or self.status > 128 + signal.SIGSYS:
            return None
        # A shell reports 128 plus the signal.
        return -self.status if self.status < 0 else self.status - 128


@dataclass(frozen=True)
class Witnessed:
    """What was seen of the processes. Log files alone leave it empty."""

    pids: dict[OnHost, int] = field(default_factory=dict)
    local_ranks: dict[OnHost, int] = field(default_factory=dict)
    exits: tuple[Exit, ...] = ()
    attempt: int | None = None
    well_at: float | None = None
    """The job is known to have lived through every error before this time."""
    reached_last_step: bool = False


@dataclass(frozen=True)
class Error:
    rule: Rule
    incident: Incident
    log: StreamLog
    rank: int | None
    count: int
    attempt: int
    at: float | None
    survived: bool

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return tuple(self.log.evidence(*quote) for quote in self.incident.quotes)

    @property
    def is_of_earlier_run(self) -> bool:
        return self.survived and self.incident.line <= self.log.earlier_run_end

    def precedes(self, other: Error) -> bool:
        if self.log is other.log:
            return self.incident.line < other.incident.line
        return self.at is not None and other.at is not None and self.at < other.at - 1


class Case:
    def __init__(self, book: LogBook, rules: RuleBase, witnessed: Witnessed) -> None:
        self.book = book
        self.witnessed = witnessed
        self.directory = Directory(book, witnessed.pids, witnessed.local_ranks)
        self._restarts = {log.stream.id: _restart_lines(log) for log in book.streams.values()}
        self.exits = [*self._logged_exits(), *witnessed.exits]
        self.finished = any(fact.kind == "finished" for _, fact in self.facts())
        errors = [
            self._error(rules.by_id[entry.first.rule], entry, log)
            for log in book.streams.values()
            for entry in log.entries
            if entry.first.rule in rules.by_id and entry.first.rule not in rules.muted
        ]
        self.errors = sorted(errors, key=lambda e: (e.attempt, e.at or 0, e.log.stream.id, e.incident.line))

    def facts(self) -> list[tuple[StreamLog, Fact]]:
        return [(log, fact) for log in self.book.streams.values() for fact in log.facts.values()]

    def attempt_at(self, log: StreamLog, line: int) -> int:
        if log.stream.attempt is not None:
            return log.stream.attempt
        restarts = self._restarts[log.stream.id]
        earlier = bisect_left(restarts, line)
        if self.witnessed.attempt is None:
            return earlier
        return max(0, self.witnessed.attempt - (len(restarts) - earlier))

    def _error(self, rule: Rule, entry: Entry, log: StreamLog) -> Error:
        attempt = self.attempt_at(log, entry.first.line)
        survived = self._survived(rule, entry, log, attempt)
        rank = self.directory.rank_of(entry.first.speaker, log.stream)
        return Error(rule, entry.first, log, rank, entry.count, attempt, entry.at, survived)

    def _survived(self, rule: Rule, entry: Entry, log: StreamLog, attempt: int) -> bool:
        line, fatal = entry.last.line, entry.last.fatal
        ends = [fact.line for fact in log.facts.values() if fact.kind == "finished"]
        if entry.first.tolerated and entry.first.rule in _SIDE_ERRORS:
            return True
        # A finaliser or a side thread that misses a module or a file does not end a job.
        raised = any(exit.status and exit.signal is None and exit.attempt == attempt for exit in self.exits)
        if entry.first.tolerated and not raised and (rule.category == "environment" or rule.id in _FILE_TROUBLE):
            return True
        if self.witnessed.attempt is not None and attempt < self.witnessed.attempt:
            return False
        if self.witnessed.well_at is not None and (entry.at or 0) < self.witnessed.well_at:
            return True
        failed = any(exit.status and exit.attempt == attempt for exit in self.exits)
        if fatal and failed:
            return False
        if any(end > line for end in ends) or (self.finished and not ends and not fatal and not failed):
            return True
        trained_on = log.progress_after(line) >= STEPS_THAT_CLEAR
        return trained_on and (not fatal or log.progress_lines[-1] - line > LINES_THAT_CLEAR_A_FATAL)

    def _logged_exits(self) -> list[Exit]:
        signalled = ((log, fact) for log, fact in self.facts() if fact.kind == "cleaned-up" and fact.speaker.pid)
        cleaned = {(self.attempt_at(log, fact.line), log.stream.host, fact.speaker.pid) for log, fact in signalled}
        headings = {(log.stream.id, fact.line) for log, fact in self.facts() if fact.kind == "root-cause"}
        return [
            Exit(
                self.directory.rank_of(fact.speaker, log.stream),
                fact.status,
                log.evidence(fact.line, fact.text),
                self.attempt_at(log, fact.line),
                cleaned_up=(self.attempt_at(log, fact.line), log.stream.host, fact.speaker.pid) in cleaned,
                place=(log.stream.id, fact.line),
                seen_first=fact.kind == "attempt-failed"
                or any((log.stream.id, fact.line - back) in headings for back in range(1, ENTRY_LINES)),
            )
            for log, fact in self.facts()
            if fact.kind in ("exit", "attempt-failed")
        ]


def _restart_lines(log: StreamLog) -> list[int]:
    """The last line of each attempt that another followed."""
    failures = [fact for fact in log.facts.values() if fact.kind == "attempt-failed"]
    restarts = [fact.line for fact in log.facts.values() if fact.kind == "restart"]
    last_failure = {(fact.size, fact.speaker.host): fact.line for fact in failures}
    lines = [
        end_of_summary(log, fact.line)
        for fact in failures
        if (fact.size is not None and last_failure[fact.size, fact.speaker.host] > fact.line)
        or any(line > fact.line for line in restarts)
        or log.progress_after(fact.line) >= STEPS_THAT_CLEAR
    ]
    return lines if len(lines) >= len(log.attempt_starts) else log.attempt_starts


def end_of_summary(log: StreamLog, failure_line: int) -> int:
    later = (fact for fact in log.facts.values() if fact.line > failure_line)
    summary = takewhile(lambda fact: fact.kind in ("listed", "root-cause", "exit"), later)
    return max((fact.line for fact in summary), default=failure_line)
