"""Wherever a batch runs, and whatever dies on the way, its rows are those of the serial run."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import evidencesens as es
from evidencesens.cli import main
from evidencesens.workers import LocalProcesses

# No __main__ guard. It notes its workers, and is killed as its second chain is recorded.
KILLED_SCRIPT = """
import multiprocessing, os, signal, sys
import evidencesens as es

def progress(steps):
    yield from steps[:2]
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

es.batch("light.yaml", "table.csv", workers=2, progress=progress)
"""


def serial_rows(path):
    return es.batch(path, workers=0).rows


def test_local_processes_and_threads_give_the_serial_rows(folder):
    expected = serial_rows(folder / "batch.yaml")
    assert expected[-1]["log_z"] is not None
    assert es.batch(folder / "batch.yaml", workers=2).rows == expected
    with ThreadPoolExecutor(3) as threads:
        assert es.batch(folder / "batch.yaml", executor=threads).rows == expected


def test_a_killed_script_leaves_no_worker_and_resumes(folder):
    (folder / "script.py").write_text(KILLED_SCRIPT)
    # The pipes close only when the workers, which share them, have ended too.
    killed = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, timeout=120)
    assert (killed.returncode, len(killed.stdout.split())) == (-signal.SIGKILL, 2)
    assert not (folder / "table.csv").exists()
    resumed = es.batch(folder / "light.yaml", folder / "table.csv", workers=0)
    assert (resumed.n_resumed, resumed.rows) == (2, serial_rows(folder / "light.yaml"))


class Crashing(LocalProcesses):
    """One chain always ends its worker's process, and another does so once."""

    spared = False

    def submit(self, function, job):
        once = job.name == "runs/run0.csv" and not self.spared
        self.spared |= once
        return (
            super().submit(os._exit, 9)
            if once or job.name == "runs/run2.csv"
            else super().submit(function, job)
        )


def test_a_crashed_worker_is_a_row_and_takes_no_other_chain_with_it(folder):
    expected = serial_rows(folder / "light.yaml")
    with Crashing(1) as executor:
        result = es.batch(folder / "light.yaml", folder / "table.csv", executor=executor)
        assert executor._run(os.getenv, "OMP_NUM_THREADS") == "1"
    (failed,) = result.failed
    assert failed["chain"] == "runs/run2.csv"
    assert "worker died" in failed["reason"]
    assert [row for row in result.rows if row != failed] == [
        row for row in expected if row["chain"] != failed["chain"]
    ]
    again = es.batch(folder / "light.yaml", folder / "table.csv", workers=0)
    assert (again.n_resumed, again.rows) == (3, expected)


def test_dask_with_a_worker_killed_midway_gives_the_serial_rows(folder, chain_writer):
    distributed = pytest.importorskip("distributed")
    expected = serial_rows(folder / "batch.yaml")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=folder / "dask", **local
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        pids, killed = client.run(os.getpid), []

        def progress(steps):
            yield steps[0]
            busy = [worker for worker, tasks in client.processing().items() if tasks]
            killed.append(pids[busy[0]])
            os.kill(killed[0], signal.SIGKILL)
            yield from steps[1:]

        result = es.batch(folder / "batch.yaml", folder / "table.csv", executor=client, progress=progress)
        assert killed
        assert result.rows == expected

        chain_writer(folder / "runs" / "run0.csv", 77)
        arguments = ["batch", str(folder / "light.yaml"), "-o", str(folder / "table.csv")]
        assert main([*arguments, "--dask", cluster.scheduler_address]) == 0
    rows = es.batch(folder / "light.yaml", folder / "table.csv", workers=0).rows
    assert rows == serial_rows(folder / "light.yaml")
    assert rows[2] != expected[2]


@pytest.mark.parametrize("given", [{"workers": -1}, {"executor": "dask"}, {"workers": 2, "executor": 1}])
def test_a_bad_choice_of_workers_is_refused(folder, given):
    with pytest.raises(es.InputError):
        es.batch(folder / "light.yaml", **given)
