"""Starts real jobs, and ranktop beside them."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import psutil

JOB_PYTHON = os.environ.get("RANKTOP_JOB_PYTHON", sys.executable)
RANKTOP = [sys.executable, "-m", "ranktop"]
SCRIPT = Path(__file__).with_name("ddp_job.py")

TORCHRUN = "{python} -m torch.distributed.run --nproc-per-node {size} --master-addr 127.0.0.1 --master-port {port}"
SHARED_FILE = f"exec {TORCHRUN} {{job}} > train.log 2>&1"
FILE_A_RANK = f"exec {TORCHRUN} --log-dir logs --redirects 3 {{job}} > train.log 2>&1"
TEE = f"{TORCHRUN} {{job}} 2>&1 | tee train.log > /dev/null"
SPAWN = "exec {python} {job} --spawn > train.log 2>&1"
LOOP = "for r in {ranks}; do {python} {job} --local_rank $r > train_$r.log 2>&1 & done"


def wait_for(look, seconds=90, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"gave up on {what() if callable(what) else what}"
        time.sleep(0.05)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def ranktop(*arguments, **options):
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    return subprocess.run([*RANKTOP, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


class Family:
    """The processes of one test, known by a token that they inherit however they are re-parented."""

    def __init__(self):
        self.env = {"RANKTOP_TEST_FAMILY": uuid.uuid4().hex}

    def processes(self):
        found = (p for p in psutil.process_iter(["environ"]) if self.env.items() <= (p.info["environ"] or {}).items())
        return [process for process in found if is_alive(process)]

    def end(self):
        def all_gone():
            processes = self.processes()
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not processes

        wait_for(all_gone)


class Job(Family):
    def __init__(self, folder, launch=SHARED_FILE, flags="", size=3, wrapper=(), env=None, port=None):
        super().__init__()
        self.folder, self.size, self.port = Path(folder), size, port or free_port()
        self.folder.mkdir(exist_ok=True)
        job = f"{shlex.quote(str(SCRIPT))} {shlex.quote(str(folder))} --size {size} {flags}"
        ranks = " ".join(map(str, range(size)))
        self.command = launch.format(python=shlex.quote(JOB_PYTHON), size=size, port=self.port, job=job, ranks=ranks)
        settings = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port), "GLOO_SOCKET_IFNAME": "lo"}
        settings["PYTHONUNBUFFERED"] = ""
        # Short, since a fork server's socket lies in it.
        self._temporary = tempfile.TemporaryDirectory()
        self.shell = psutil.Popen(
            [*wrapper, "bash", "-c", self.command],
            cwd=folder,
            env={**os.environ, **settings, "TMPDIR": self._temporary.name, **self.env, **(env or {})},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()
        self.shell.wait()
        self._temporary.cleanup()

    def training(self):
        files = [self.folder / f"pid.{rank}" for rank in range(self.size)]
        wait_for(
            lambda: all(file.exists() for file in files),
            180,
            lambda: [f.read_text() for f in self.folder.glob("*.log")],
        )
        self.ranks = [psutil.Process(int(file.read_text())) for file in files]
        return self

    def order(self, rank, function):
        (self.folder / "order").write_text(function)
        (self.folder / "order").rename(self.folder / f"order.{rank}")

    def release(self, rank):
        self.ranks[rank].send_signal(signal.SIGUSR1)


class Watch:
    """`ranktop ... --json`, with every snapshot that it has printed."""

    def __init__(self, *arguments, **options):
        self.snapshots = []
        command = [*options.pop("wrapper", ()), *RANKTOP, *map(str, arguments), "--json"]
        self.process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
        threading.Thread(
            target=lambda: self.snapshots.extend(map(json.loads, self.process.stdout)), daemon=True
        ).start()

    @classmethod
    def on(cls, job, stall_after=3, **options):
        flags = ["--stall-after", stall_after] if stall_after else []
        return cls("watch", "--pid", job.ranks[0].pid, *flags, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()

    def snapshot(self, holds, seconds=60):
        """The first snapshot from now on for which `holds` is true."""
        start = max(0, len(self.snapshots) - 1)
        return wait_for(lambda: next(filter(holds, self.snapshots[start:]), None), seconds, lambda: self.snapshots[-1:])

    def job(self, holds, seconds=60):
        snapshot = self.snapshot(lambda snapshot: any(map(holds, snapshot["jobs"])), seconds)
        return next(filter(holds, snapshot["jobs"]))

    def running(self):
        return self.job(lambda job: job["state"] == "running" and not job["verdict"] and job["quiet_s"] < 1.5)

    def verdict(self, seconds=90):
        return self.job(lambda job: job["verdict"], seconds)["verdict"]

    def verdicts(self, since=0):
        return [job["verdict"] for snapshot in self.snapshots[since:] for job in snapshot["jobs"] if job["verdict"]]

    def blamed(self, since=0):
        return {rank for verdict in self.verdicts(since) for rank in verdict["ranks"]}


def states(job):
    return [rank["state"] for rank in job["ranks"]]
