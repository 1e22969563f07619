"""What the logs of one job have said so far, folded so that it stays small for weeks."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field, replace

from ranktop_core.events import Earlier, LogScanned, Stream
from ranktop_core.logs.digest import incident_key, keep_fact
from ranktop_core.logs.facts import Fact
from ranktop_core.logs.incident import Incident
from ranktop_core.logs.scanner import READINGS_PER_CHUNK, Scan
from ranktop_core.logs.stamps import printed_time
from ranktop_core.snapshot import Evidence

# Far back in a log, this many later steps show that the job lived through an error, or was started again.
STEPS_THAT_OUTLIVE = 3
OUTLIVED_AFTER_S = 60.0
LINES_BUFFERED = 500
_LASTING_FACTS = ("identity", "many-nodes", "subgroups")


@dataclass
class Entry:
    """Equal incidents of one speaker."""

    first: Incident
    last: Incident
    at: float | None
    """When the last one was read; `None` for backlog."""
    count: int = 1


@dataclass
class StreamLog:
    stream: Stream
    lines: int = 0
    modified_at: float | None = None
    closed: dict[object, Entry] = field(default_factory=dict)
    unfinished: list[Entry] = field(default_factory=list)
    facts: dict[object, Fact] = field(default_factory=dict)
    progress_lines: deque[int] = field(default_factory=lambda: deque(maxlen=READINGS_PER_CHUNK))
    attempt_starts: list[int] = field(default_factory=list)
    """The last line before each restart that was seen live."""
    earlier: Earlier | None = None
    """Set where reading began in mid-file."""
    lines_before: int | None = None
    """How many lie before line 1, once they have all been read."""
    outlived: dict[object, Entry] = field(default_factory=dict)
    """An earlier run's errors, and those before line 1 that training went on after. No verdict can rest on them."""
    backlog_lines: int = 0
    earlier_run_end: float = -math.inf
    """The last line that is known to be an earlier run's."""

    @property
    def entries(self) -> list[Entry]:
        return [*self.closed.values(), *self.unfinished]

    def evidence(self, line: int, text: str) -> Evidence:
        before = 0 if self.stream.numbered else self.lines_before
        return Evidence(self.stream.name, None if before is None else before + line, text)

    def progress_after(self, line: int) -> int:
        return len({number for number in self.progress_lines if number > line})


class LogBook:
    def __init__(self) -> None:
        self.streams: dict[str, StreamLog] = {}
        self.version = 0
        """Rises whenever a diagnosis could come out differently."""
        self._last_step_text = ""

    def open(self, stream: Stream) -> None:
        self.streams.setdefault(stream.id, StreamLog(stream)).stream = stream
        self.version += 1

    def add(self, event: LogScanned) -> None:
        log, scan = self.streams[event.stream], event.scan
        if scan.readings and log.stream.channel != "plog" and not (event.earlier and self._last_step_text):
            self._last_step_text = scan.readings[-1].text
        if event.earlier:
            self._add_earlier(log, scan, event.earlier)
            return
        at = None if event.backlog else event.at
        if event.backlog:
            log.backlog_lines = scan.lines
        if log.earlier_run_end > 0:
            scan = _without_earlier_run(log, scan)
        read_at = {entry.first.line: entry.at for entry in log.unfinished}
        changed = scan.incidents or scan.facts or list(scan.unfinished) != [entry.first for entry in log.unfinished]
        # Progress can clear an error only until enough of it has followed.
        if changed or (scan.readings and any(log.progress_after(e.last.line) < 4 for e in log.entries[-8:])):
            self.version += 1
        log.lines, log.modified_at = scan.lines, event.modified_at
        log.progress_lines.extend(reading.line for reading in scan.readings)
        log.unfinished = [Entry(incident, incident, read_at.get(incident.line, at)) for incident in scan.unfinished]
        for incident in scan.incidents:
            _fold(log.closed, incident, read_at.get(incident.line, at))
        for fact in scan.facts:
            keep_fact(log.facts, fact)

    def end_earlier_run(self, log: StreamLog, line: int) -> None:
        log.earlier_run_end = max(log.earlier_run_end, line)
        for entry in (entry for entry in log.entries if entry.last.line <= line):
            log.outlived.setdefault(incident_key(entry.first, len(log.outlived)), entry)
        log.closed = {key: entry for key, entry in log.closed.items() if entry.last.line > line}
        log.unfinished = [entry for entry in log.unfinished if entry.last.line > line]
        log.facts = {key: fact for key, fact in log.facts.items() if fact.line > line}
        self.version += 1

    def _add_earlier(self, log: StreamLog, scan: Scan, earlier: Earlier) -> None:
        """Blocks come newest first, so all the training that followed one is known by now."""
        room = READINGS_PER_CHUNK - len(log.progress_lines)
        log.progress_lines.extendleft(sorted({r.line for r in (*scan.samples, *scan.readings)}, reverse=True)[:room])
        log.earlier, log.lines_before = earlier, None if earlier.unread_bytes else scan.lines
        outlived: dict[object, Entry] = {}
        standing: dict[object, Entry] = {}
        for incident in scan.incidents:
            _fold(outlived if self._is_outlived(log, incident) else standing, incident, None)
        _put_before(log.outlived, outlived)
        _put_before(log.closed, standing)
        facts: dict[object, Fact] = {}
        of_this_run = (fact for fact in scan.facts if fact.line > log.earlier_run_end)
        kept = [f for f in of_this_run if f.kind in _LASTING_FACTS or log.progress_after(f.line) < STEPS_THAT_OUTLIVE]
        for fact in (*kept, *log.facts.values()) if kept else ():
            keep_fact(facts, fact)
        log.facts = facts or log.facts
        if scan.incidents or kept or scan.readings or not earlier.unread_bytes:
            self.version += 1

    def _is_outlived(self, log: StreamLog, incident: Incident) -> bool:
        if incident.line <= log.earlier_run_end:
            return True
        if log.progress_after(incident.line) >= STEPS_THAT_OUTLIVE:
            # What stdout had buffered can follow an uncaught error.
            return not incident.fatal or log.progress_lines[-1] - incident.line > LINES_BUFFERED
        # plog shows no steps, but it is dated.
        erred_at, stepped_at = printed_time(incident.quotes[0].text), printed_time(self._last_step_text)
        return erred_at is not None and stepped_at is not None and stepped_at - erred_at > OUTLIVED_AFTER_S


def _without_earlier_run(log: StreamLog, scan: Scan) -> Scan:
    """Its last errors were still open to more lines, so they are told again."""
    incidents, unfinished = (
        tuple(incident for incident in told if incident.line > log.earlier_run_end)
        for told in (scan.incidents, scan.unfinished)
    )
    return replace(scan, incidents=incidents, unfinished=unfinished)


def _put_before(entries: dict[object, Entry], older: dict[object, Entry]) -> None:
    """They are not folded into those of the tail, whose place near the end says that they are recent."""
    for entry in older.values():
        known = entries.setdefault(("earlier", incident_key(entry.first, len(entries))), entry)
        if known is not entry:
            known.first, known.count = entry.first, known.count + entry.count


def _fold(entries: dict[object, Entry], incident: Incident, at: float | None) -> None:
    entry = entries.setdefault(incident_key(incident, len(entries)), Entry(incident, incident, at, 0))
    entry.last, entry.at, entry.count = incident, at, entry.count + incident.count
