"""One federation in fedinspect, on plain threads, in pfl and in Flower's simulation.

Each gives seconds a round.
"""

import asyncio
import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
from race import Laps
from recipes import RECIPES


def ours(
    kind: str,
    clients: list[tuple],
    test: tuple,
    rounds: int,
    module: bool = False,
    built: bool = False,
    policy: str = "float32",
    **federation: object,
) -> dict:
    """With a Keras model under that `policy`, or with the peers' PyTorch `module`.

    A Keras model that is `built` beforehand has started TensorFlow with its default threads and
    kernels.
    """
    from flwr.serverapp.strategy import FedAvg

    import fedinspect

    laps, configure = Laps(), FedAvg.configure_train

    def timed(*arguments: object) -> object:
        laps()
        return configure(*arguments)

    # The last round only ends the lap of the one before it.
    config = {"federation": {"rounds": rounds + 1, **federation}}
    few = (test[0][:16], test[1][:16])
    start, (optimizer, rate, batch) = "small-bert", RECIPES[kind]
    if kind != "bert":
        config["training"] = {"optimizer": optimizer, "learning_rate": rate, "batch_size": batch}
        if module:
            from torch_models import Classifier

            start = Classifier(kind)
        else:
            from fedinspect.machine import FASTEST_KERNELS

            if not built:  # as the command line does
                os.environ |= FASTEST_KERNELS | os.environ
            from keras_models import build

            start = build(kind, policy) if built else partial(build, kind, policy)
    elif policy != "float32":
        config["training"] = {"precision": "bfloat16"}
    with patch.object(FedAvg, "configure_train", timed):
        result = fedinspect.run(config, data=clients, validation=few, model=start)
    right = result.predict(test[0]).argmax(1) == test[1]
    return {"seconds": laps.warm, "accuracy": float(right.mean())}


def threads(kind: str, clients: list[tuple], test: tuple, rounds: int, workers: int = 2) -> dict:
    """PyTorch clients side by side, each on one core, with no framework around them."""
    import torch
    from torch_models import Classifier

    torch.set_num_threads(1)
    laps, model, own = Laps(), Classifier(kind), threading.local()
    rows = sum(len(y) for _, y in clients)

    def train(client: tuple) -> list:
        own.model = getattr(own, "model", None) or copy.deepcopy(model)
        with torch.no_grad():
            torch._foreach_copy_(list(own.model.parameters()), list(model.parameters()))
        own.model.fit(*client)
        with torch.no_grad():
            return torch._foreach_mul(list(own.model.parameters()), len(client[1]) / rows)

    with ThreadPoolExecutor(workers) as pool:
        for _ in range(rounds + 1):
            laps()
            mean = [torch.zeros_like(weight) for weight in model.parameters()]
            for trained in (pool.map if workers > 1 else map)(train, clients):
                torch._foreach_add_(mean, trained)
            with torch.no_grad():
                torch._foreach_copy_(list(model.parameters()), mean)
    laps()
    return {"seconds": laps.warm, "accuracy": model.accuracy(*test)}


def pfl(kind: str, clients: list[tuple], test: tuple, rounds: int) -> dict:
    import torch
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel
    from torch_models import Classifier

    laps, model = Laps(), Classifier(kind)

    class Timed(TrainingProcessCallback):
        def after_central_iteration(self, *_: object, **__: object) -> tuple:
            laps()
            return False, Metrics()

    slices = {at: [torch.tensor(x), torch.tensor(y)] for at, (x, y) in enumerate(clients)}
    data = FederatedDataset.from_slices(slices, get_user_sampler("minimize_reuse", list(slices)))
    asyncio.set_event_loop(asyncio.new_event_loop())  # pfl expects one
    FederatedAveraging().run(
        NNAlgorithmParams(rounds + 1, 10**6, len(clients), None),
        SimulatedBackend(data, data, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(model, model.optimizer, torch.optim.SGD(model.parameters(), 1.0)),
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=0.1, local_batch_size=RECIPES[kind].batch
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Timed()],
        send_metrics_to_platform=False,
    )
    return {"seconds": laps.warm, "accuracy": model.accuracy(*test)}


def flower(kind: str, clients: list[tuple], test: tuple, rounds: int) -> dict:
    """With two workers of one core each, which keep their model."""
    import tempfile

    import torch_models
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server, laps, folder = ClientApp(), ServerApp(), Laps(), tempfile.mkdtemp()
    for at, (x, y) in enumerate(clients):
        np.savez(f"{folder}/{at}.npz", x, y)

    @client.train()
    def train(message: Message, context: object) -> Message:
        model = torch_models.kept(kind)
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        x, y = np.load(f"{folder}/{context.node_config['partition-id']}.npz").values()
        model.fit(x, y)
        metrics = MetricRecord({"num-examples": len(y)})
        return Message(
            RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}),
            reply_to=message,
        )

    model = torch_models.Classifier(kind)

    @server.main()
    def main(grid: object, context: object) -> None:
        strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=len(clients))
        result = strategy.start(
            grid, ArrayRecord(model.state_dict()), rounds + 1, evaluate_fn=lambda *_: laps()
        )
        model.load_state_dict(result.arrays.to_torch_state_dict())

    resources = {"client_resources": {"num_cpus": 1}, "init_args": {"include_dashboard": False}}
    run_simulation(server, client, len(clients), backend_config=resources)
    return {"seconds": laps.warm, "accuracy": model.accuracy(*test)}
