"""The deployed app on a SuperLink with four SuperNodes on loopback, beside its simulation.

Its ports are fixed, so run it in a network that has only loopback.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

import fedinspect

NODES, PORT = 4, 8000
# In the last round the last node dies once it has dealt out its shares. A simulated one fails.
DYING = """
def dying(message, context, call_next):
    import os, signal
    last = message.metadata.group_id == str(context.run_config["rounds"])
    if last and context.node_config["partition-id"] == 3:
        if "NODE_GROUP" not in os.environ:
            raise RuntimeError("killed")
        if message.content["secagg"]["stage"] == "upload":
            os.killpg(int(os.environ["NODE_GROUP"]), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
    return call_next(message, context)
"""


def deploy(app: Path, scratch: Path, run_config: str) -> None:
    tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    usual = os.environ | {
        "PATH": tools,
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_HOME": str(scratch),
    }
    link = f"127.0.0.1:{PORT}"
    (scratch / "config.toml").write_text(f'[superlink.here]\naddress = "{link}"\ninsecure = true')

    def stop(process: subprocess.Popen) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as running:

        def start(*line: str, **environment: str) -> None:
            shell = ["sh", "-c", 'NODE_GROUP=$$ exec "$@" --insecure --host 127.0.0.1', "sh", *line]
            process = subprocess.Popen(
                shell, env=usual | environment, stdout=sys.stderr, start_new_session=True
            )
            running.callback(stop, process)

        start("flower-superlink", "--disable-runtime-dependency-installation")
        for _ in range(240):
            with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
                break
            time.sleep(0.25)
        for node in range(NODES):
            config = f"partition-id={node} num-partitions={NODES}"
            options = "--superlink", link, "--port", str(9094 + node), "--node-config", config
            start("flower-supernode", *options, FLWR_HOME=str(scratch / f"node-{node}"))
        line = ["flwr", "run", str(app), "here", "--stream", "--run-config", run_config]
        subprocess.run(line, env=usual, stdout=sys.stderr, check=True)


def compare(hidden: int, rounds: int, scores: str, kill: bool, simulate: bool) -> dict:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        app = shutil.copytree(Path(__file__).with_name("apps") / "deployed", scratch / "app")
        if kill:
            source = app / "digits_deployed.py"
            source.write_text(DYING + source.read_text().replace("mods=[", "mods=[dying, "))
        config = {"hidden": hidden, "rounds": rounds, "scores": scores, "out": f"{scratch}/real"}
        began = time.perf_counter()
        deploy(
            app, scratch, " ".join(f"{key}={json.dumps(value)}" for key, value in config.items())
        )
        real = fedinspect.load(scratch / "real")
        found = {
            "seconds": time.perf_counter() - began,
            "participants": [summary.participants for summary in real.rounds[1:]],
            "left out": [list(summary.faults) for summary in real.rounds[1:]],
            "scores": {name: score.values for name, score in real.contribution.items()},
            "report": (scratch / "real/report.html").exists(),
        }
        if simulate:
            settings = config | {"out": f"{scratch}/own", "federation.clients": NODES}
            simulated = fedinspect.run(app, settings=settings, progress=False)
            both = [np.array(one.contribution["path"].by_round, float) for one in (real, simulated)]
            found["difference"] = np.abs(both[0] - both[1]).max()
        return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hidden", type=int, default=32, help="10000 gives 100M weights")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scores", default="worth,path")
    parser.add_argument("--kill", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--simulate", action=argparse.BooleanOptionalAction, default=True)
    print(json.dumps(compare(**vars(parser.parse_args()))))
