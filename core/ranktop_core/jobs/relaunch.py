"""A log that is appended to holds earlier runs too. Their errors are no cause of this one's trouble."""

from __future__ import annotations

from collections.abc import Iterator

from ranktop_core.diagnosis.case import Error, end_of_summary
from ranktop_core.diagnosis.logbook import StreamLog
from ranktop_core.jobs.track import JobTrack, RankTrack

_SCRIPT_ROOTS = ("<module>", "_run_module_as_main")


def set_earlier_runs_aside(job: JobTrack) -> None:
    if job.attempt or not job.live or len(job.live) < len(job.ranks):
        return
    for log, line in [*_disproved_errors(job), *_launchers_failures(job)]:
        job.output.book.end_earlier_run(log, line)


def unasked_ranks(job: JobTrack) -> list[RankTrack]:
    """Those whose stack is needed to tell whose run an error was."""
    return [rank for _, rank in _outlived_by_their_rank(job) if not rank.vitals.stack_tried_at]


def _outlived_by_their_rank(job: JobTrack) -> Iterator[tuple[Error, RankTrack]]:
    """Uncaught errors from before the attach. Either the rank hangs as it exits, or it is another process."""
    for error in () if job.attempt else job.case.errors:
        is_uncaught = error.incident.fatal and error.incident.speaker.rank is not None
        if is_uncaught and error.at is None and not error.survived and error.rank in job.live:
            yield error, job.live[error.rank]


def _disproved_errors(job: JobTrack) -> Iterator[tuple[StreamLog, int]]:
    for error, rank in _outlived_by_their_rank(job):
        frames = rank.vitals.stacks[-1].frames if rank.vitals.stacks else None
        # An uncaught error has left the script before it is printed.
        if frames and frames[-1].function in _SCRIPT_ROOTS:
            yield error.log, max(e.last.line for e in error.log.entries if e.first is error.incident)


def _launchers_failures(job: JobTrack) -> Iterator[tuple[StreamLog, int]]:
    """torchrun reports a failure once its ranks are gone, so with all of them here it was another torchrun."""
    if len(job.live) == job.world_size:
        for log, fact in job.case.facts():
            if fact.kind == "attempt-failed" and fact.line <= log.backlog_lines:
                yield log, end_of_summary(log, fact.line)
