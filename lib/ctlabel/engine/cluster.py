"""Running a batch's scans on Dask workers."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice

import dask
import psutil
from distributed import Client, KilledWorker, LocalCluster, as_completed

from ctlabel.engine.batch_job import Plan, Record, label_scan
from ctlabel.errors import Unavailable
from ctlabel.networks.runtime import device
from ctlabel.parallel import cores
from ctlabel.store.sources import Study

WORKER_BYTES = 3 * 1024**3
QUEUED_A_THREAD = 4  # so that the scheduler's memory does not grow with the cohort
CONNECT_SECONDS, WORKER_WAIT_SECONDS = 15, 120


def on_dask(plan: Plan, studies: Sequence[Study], *, workers: int | None, scheduler: str | None) -> Iterator[str]:
    """The scheduler hands a dead worker's scan to another, and gives up on a scan that kills several."""
    with ExitStack() as stack:
        address = scheduler or stack.enter_context(_local_cluster(min(workers or _default_workers(), len(studies))))
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
            client.wait_for_workers(1, WORKER_WAIT_SECONDS)
        except (OSError, ValueError) as error:
            raise Unavailable(
                f"No Dask scheduler with a worker answers at {scheduler or 'this machine'}: {error}"
            ) from error
        waiting, running, ended = iter(studies), dict[object, Study](), as_completed(loop=client.loop)
        while True:
            for study in islice(
                waiting, max(QUEUED_A_THREAD * max(sum(client.nthreads().values()), 1) - len(running), 0)
            ):
                future = client.submit(label_scan, plan, study, pure=False)
                running[future] = study
                ended.add(future)
            if not running:
                return
            for future in ended.next_batch():
                study = running.pop(future)
                if future.cancelled():
                    raise Unavailable("The Dask scheduler went away. Run the same command again to resume.")
                if isinstance(future.exception(), KilledWorker):
                    plan.keep(
                        study, Record(study.stamp, "failed", "Its workers kept dying, most often for lack of memory.")
                    )
                    yield "failed"
                else:
                    yield future.result()


def _default_workers() -> int:
    by_memory = psutil.virtual_memory().available // WORKER_BYTES
    return 1 if device().type == "cuda" else max(min(cores(), by_memory), 1)


def _local_cluster(workers: int) -> LocalCluster:
    """On loopback and behind throwaway certificates, as a Dask port runs any code that it is sent."""
    threads = str(max(cores() // workers, 1))
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")
    settings = {
        "distributed.nanny.pre-spawn-environ": dict.fromkeys(names, threads),
        "distributed.worker.daemon": False,
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with dask.config.set(settings):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=None,
            security=True,
            silence_logs=logging.ERROR,
        )
