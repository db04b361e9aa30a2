"""Runs the same configs in process and on Ray, and prints whether the results are equal."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tiny import reviews, timeless, weights_of

import fedinspect
from fedinspect.workers.ray_session import private_environment, ray_session


def results(bert, **federation):
    texts = {
        "data": {"text": "text", "origin": "origin"},
        "model": {"name": bert, "max_tokens": 32},
        "federation": {"clients": 3, "rounds": 1, **federation},
        "contribution": {},
        "inspection": {"origins": 20, "cache": False},
    }
    table = {
        "data": {"source": "digits"},
        "model": {"name": "mlp"},
        "federation": {
            "clients": 7,
            "rounds": 2,
            "dropout": 0.1,
            "strategy": "fedadam",
            **federation,
        },
        "contribution": {"scores": ["shapley", "eee", "path", "peer"]},
    }
    found = [
        fedinspect.run(texts, data=reviews()[:1800]),
        fedinspect.run(table),
        own_app(**federation),
    ]
    return [(timeless(result), weights_of(result).tolist()) for result in found]


def own_app(**federation):
    config = {"data": {"source": "breast-cancer"}, "federation": {"rounds": 3, **federation}}
    return fedinspect.run(config, client_app="toy_app:stateful")


def swept(**federation):
    config = {
        "data": {"source": "breast-cancer"},
        "federation": federation,
        "sweep": {"seed": [0, 1]},
    }
    return (
        fedinspect.sweep(config, settings={"federation.strategy": "toy_app:Damped"})
        .to_frame()
        .value.tolist()
    )


def one_machine(bert):
    local, local_sweep, equal = results(bert), swept(), {}
    marker = Path(tempfile.mkdtemp(), "killed")
    os.environ["TOY_KILL"] = str(marker)
    with ray_session(None, 2):
        for workers in (1, 2):
            equal[f"{workers} workers"] = results(bert, backend="ray", workers=workers) == local
        equal["a sweep"] = swept(backend="ray") == local_sweep
    equal["a second Ray"] = timeless(own_app(backend="ray", workers=1)) == local[-1][0]
    return equal | {"a worker was killed": marker.exists()}


def token(_):
    import ray

    with ray_session(None, 1):
        address = ray.get_runtime_context().gcs_address
        asking = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_get(b'key', None, 5)"
        tokenless = os.environ | {"RAY_AUTH_MODE": "disabled"}
        stranger = subprocess.run(
            [sys.executable, "-c", asking], capture_output=True, text=True, env=tokenless
        )
        return {
            "we are served": ray.get(ray.remote(lambda: True).remote()),
            "a stranger is not": "AuthenticationError" in stranger.stderr,
        }


def two_nodes(bert):
    """The nodes don't have this folder on their path, so `toy_app` must travel to them."""
    scratch = Path(tempfile.mkdtemp(prefix="fi-"))
    os.environ.update(private_environment(scratch))
    del os.environ["PYTHONPATH"]
    del os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # this network has only loopback anyway
    start = [
        str(Path(sys.executable).with_name("ray")),
        "start",
        "--block",
        "--num-cpus=1",
        "--node-ip-address=127.0.0.1",
    ]
    head = ["--head", "--port=6390", "--include-dashboard=false", f"--temp-dir={scratch}"]
    nodes = []
    try:
        for role in (head, ["--address=127.0.0.1:6390"]):
            nodes.append(
                subprocess.Popen(
                    [*start, *role],
                    stdout=subprocess.PIPE,
                    text=True,
                    env=os.environ | {"PYTHONUNBUFFERED": "1"},
                )
            )
            next(line for line in nodes[-1].stdout if "block forever" in line)
        return {
            "two nodes": results(bert, backend="ray", ray_address="127.0.0.1:6390") == results(bert)
        }
    finally:
        for node in reversed(nodes):
            node.terminate()
            node.wait()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
