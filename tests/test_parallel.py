import os
import subprocess
import sys
import threading
import time

import pytest
import torch
from threadpoolctl import threadpool_limits

from ctlabel import parallel
from ctlabel.networks import free_cores
from ctlabel.parallel import both, meanwhile, side_by_side
from ctlabel.watching import report, watched_by


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    torch.get_num_threads()  # its first use sets the number, which would undo a test's limit


def test_work_really_runs_side_by_side_and_comes_back_in_order():
    meeting = threading.Barrier(2, timeout=20)
    assert both(lambda: (meeting.wait(), "first")[1], lambda: (meeting.wait(), "second")[1]) == ("first", "second")
    assert side_by_side(lambda number: time.sleep(0.01 * (5 - number)) or number, range(5)) == [0, 1, 2, 3, 4]


def test_nested_work_ends_and_never_has_more_threads_at_work_than_cores():
    at_work, most = [], []

    def leaf(number):
        at_work.append(number)
        time.sleep(0.005)
        most.append(len(at_work))
        at_work.pop()
        return number

    def branch(number):
        return sum(side_by_side(lambda twig: sum(side_by_side(leaf, range(twig + 2))), range(3)))

    assert side_by_side(branch, range(4)) == [1 + 3 + 6] * 4
    assert max(most) == 2


def test_the_earliest_items_error_is_raised_and_a_chores_error_too():
    def fail(number):
        time.sleep(0.05 * (2 - number))
        raise ValueError(f"item {number}")

    with pytest.raises(ValueError, match="item 0"):
        side_by_side(fail, range(2))
    with pytest.raises(ValueError, match="item 2"), meanwhile(lambda: fail(2)):
        pass


def test_each_thread_gets_its_share_of_pytorch_and_the_callers_watcher():
    before, told = torch.get_num_threads(), []
    with threadpool_limits(4, "openmp"), watched_by(told.append):
        assert side_by_side(lambda name: report(name) or torch.get_num_threads(), "ab") == [2, 2]
        assert torch.get_num_threads() == 4
    assert (sorted(told), torch.get_num_threads()) == (["a", "b"], before)


def test_a_programs_own_blas_threads_come_back_when_the_last_model_has_run_in_another_thread():
    code = """
from concurrent.futures import ThreadPoolExecutor
import numpy
from ctlabel.engine.process_settings import set_for_models, thread_pools
first, second, other = set_for_models(), set_for_models(), ThreadPoolExecutor(1)
show = lambda: print(max(pool.num_threads for pool in thread_pools("blas")))
show(), first.__enter__(), other.submit(second.__enter__).result(), first.__exit__(None, None, None)
show(), other.submit(second.__exit__, None, None, None).result(), show()
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "OPENBLAS_NUM_THREADS": "2"})
    assert printed.split() == [b"2", b"1", b"2"]


def test_training_gives_up_threads_while_other_programs_have_the_cores_and_takes_them_back(monkeypatch):
    readings = iter([(0, 0), (1, 1.1), (2, 1.2), (3, 4.1), (4, 20)])  # the time, and the core seconds that were free
    monkeypatch.setattr(free_cores, "_seconds", lambda: next(readings))
    with threadpool_limits(4, "openmp"):
        with free_cores.on_free_cores() as adjust:
            assert [adjust() or torch.get_num_threads() for _ in range(4)] == [1, 1, 3, 4]
            parallel.set_torch_threads(1)
        assert torch.get_num_threads() == 4
