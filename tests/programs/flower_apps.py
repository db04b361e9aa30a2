"""Runs apps in Flower's own simulation. Start it only in a network with just loopback."""

import importlib
import os
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from flower_simulation import BACKEND  # it makes Ray keep to itself


def main(out, nodes, apps):
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.simulation import run_simulation

    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, apps))
    sys.path += map(str, apps)
    cores = min(nodes // 3, os.cpu_count())
    backend = BACKEND | {"init_args": BACKEND["init_args"] | {"num_cpus": cores}}
    call = ServerApp.__call__
    for app in apps:
        config = tomllib.loads((app / "pyproject.toml").read_text())["tool"]["flwr"]["app"][
            "config"
        ]
        module = importlib.import_module(f"digits_{app.name}")

        # run_simulation takes no run config.
        def configured(message, context, config=config, name=module.__name__):
            client = importlib.import_module(name).client
            return client(message, replace(context, run_config=config))

        client = ClientApp()
        client.train()(configured)
        client.evaluate()(configured)

        def with_config(_, grid, context, config=config, server=module.server):
            context.run_config = config
            while len(list(grid.get_node_ids())) < nodes:
                time.sleep(0.1)
            call(server, grid, context)

        (out / app.name).mkdir()
        os.chdir(out / app.name)
        with patch.object(ServerApp, "__call__", with_config):
            run_simulation(module.server, client, nodes, backend_config=backend)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]), list(map(Path, sys.argv[3:])))
