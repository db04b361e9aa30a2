"""Ray gives the results of one process, and stays on loopback."""

import json
import re
import shutil
import socket
import sys

import pytest
from tiny import TESTS, can_isolate, isolated, run

from fedinspect import InputError

only_isolated = pytest.mark.skipif(not can_isolate(), reason="needs a network namespace")


def compared(case, bert, **environment):
    return json.loads(
        isolated(
            [sys.executable, TESTS / "programs/on_ray.py", case, bert], env=environment
        ).stdout.splitlines()[-1]
    )


def test_one_or_two_workers_give_the_same_bits_even_if_one_is_killed(tiny_bert):
    expected = dict.fromkeys(
        ["1 workers", "2 workers", "a sweep", "a second Ray", "a worker was killed"], True
    )
    assert compared("one_machine", tiny_bert) == expected


def test_our_ray_asks_for_its_token(tmp_path):
    (long := tmp_path / ("as-long-as-on-macos" * 3)).mkdir()
    found = compared("token", "", TMPDIR=str(long))
    assert found == {"we are served": True, "a stranger is not": True}


@only_isolated
def test_a_cluster_of_two_nodes_gives_the_same_bits(tiny_bert):
    assert compared("two_nodes", tiny_bert) == {"two nodes": True}


@only_isolated
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("backend", ["local", "ray"])
def test_a_trace_shows_nothing_but_loopback(tmp_path, backend):
    (tmp_path / "run.toml").write_text(
        f'[data]\nsource = "digits"\n[federation]\nbackend = "{backend}"\nworkers = 1'
    )
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-o",
        "trace",
    ]
    # An address that could be routed to, so that listening on it or on all would show.
    routable = ["sh", "-c", 'ip addr add 192.0.2.1/32 dev lo && exec "$@"', "sh"]
    done = isolated(
        [*routable, *trace, sys.executable, "-m", "fedinspect", "run", "run.toml"], cwd=tmp_path
    )
    calls = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls))
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert backend == "local" or addresses
    assert not done.stderr


def test_a_cluster_that_does_not_answer_is_refused_at_once():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Ray cluster answers"):
            run(backend="ray", ray_address=f"127.0.0.1:{silent.getsockname()[1]}")
