"""The pool of threads."""

import copy
import threading

import pytest

from fedinspect.workers import pool


@pytest.mark.parametrize(("workers", "tasks", "together"), [(None, 3, 3), (None, 4, 2), (2, 6, 2)])
def test_a_last_task_is_not_left_to_run_alone(monkeypatch, workers, tasks, together):
    monkeypatch.setattr(pool, "cores", lambda: 2)
    meeting, threads = threading.Barrier(together, timeout=30), set()

    def meet(item):
        threads.add(threading.get_ident())
        meeting.wait()
        return item

    assert list(pool.LocalPool(workers).map(meet, range(tasks))) == list(range(tasks))
    assert len(threads) == together


def test_a_stated_number_of_workers_is_never_exceeded():
    late = threading.Event()

    def name(_):
        late.wait(0.05)
        return threading.get_ident()

    assert len(set(pool.LocalPool(2).map(name, range(3)))) <= 2


def test_threads_are_used_again_but_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 8)
    local, seen = pool.LocalPool(), set()

    def spread(tasks):
        meeting = threading.Barrier(tasks, timeout=30)

        def meet(_):
            meeting.wait()
            return threading.current_thread()

        return set(local.map(meet, range(tasks)))

    usual = spread(8)
    for tasks in range(9, 16):
        seen |= (last := spread(tasks))
    assert spread(8) == usual
    for thread in seen - last:
        thread.join(30)
    assert {thread for thread in seen if thread.is_alive()} == last
    assert copy.deepcopy(local).size == 8
