"""Runs strategies in Flower's own simulation. Start it only in a network with just loopback."""

import json
import os
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

os.environ.update(
    HOME=tempfile.mkdtemp(), FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1"
)
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("{}")
BACKEND = {
    "client_resources": {"num_cpus": 1},
    "init_args": {"num_cpus": 1, "include_dashboard": False},
}


def main(options, out):
    import numpy as np
    import toy_app
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp
    from flwr.clientapp.mod import fixedclipping_mod
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    from fedinspect.arrays import flatten

    client, server, models = ClientApp(), ServerApp(), {}

    @client.train()
    def train(message, context):
        if message.content["config"]["name"] == "dp-client-fixed":
            return fixedclipping_mod(message, context, toy_app.train)
        return toy_app.train(message, context)

    @server.main()
    def run_all(grid, context):
        from flwr.app import ConfigRecord

        everyone = {"fraction_evaluate": 0.0, "min_train_nodes": 7, "min_available_nodes": 7}
        for name, own in options.items():
            kind = entry_points(group="fedinspect.strategies")[name].load()
            private = name.startswith("dp-")
            strategy = (
                kind(FedAvg(**everyone), num_sampled_clients=7, **own)
                if private
                else kind(**everyone, **own)
            )
            start = ArrayRecord([np.zeros((30, 2), "float32"), np.zeros(2, "float32")])
            result = strategy.start(grid, start, 2, train_config=ConfigRecord({"name": name}))
            models[name] = flatten(result.arrays.to_numpy_ndarrays())

    run_simulation(server, client, 7, backend_config=BACKEND)
    np.savez(Path(out, "models.npz"), **models)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2])
