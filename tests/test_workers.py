"""The pool of threads."""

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
