"""One federation in fedinspect, in pfl and in Flower's simulation. Each gives seconds a round."""

import numpy as np
from race import Laps


def mlp_start() -> list[np.ndarray]:
    """The kernels and biases that every contender's MLP starts from."""
    random = np.random.default_rng(0)
    shapes = {(64, 32): 0.15, (32,): 0, (32, 10): 0.2, (10,): 0}
    return [random.normal(0, spread, shape).astype(np.float32) for shape, spread in shapes.items()]


def _keras_mlp() -> object:
    from fedinspect.models.keras.builtin import build_model

    model = build_model((64,), 10, [32], seed=0)
    model.set_weights(mlp_start())
    return model


def ours(kind: str, clients: list[tuple], test: tuple, rounds: int, **federation: object) -> dict:
    from flwr.serverapp.strategy import FedAvg

    import fedinspect

    laps = Laps()

    class Timed(FedAvg):
        sum_only = True

        def configure_train(self, *arguments: object) -> object:
            laps()
            return super().configure_train(*arguments)

    # The last round only ends the lap of the one before it.
    config = {"federation": {"rounds": rounds + 1, **federation}}
    few = (test[0][:16], test[1][:16])
    strategy = Timed(fraction_evaluate=0.0)
    start = kind
    if kind == "mlp":
        start, config["training"] = _keras_mlp(), {"optimizer": "sgd", "learning_rate": 0.1}
    model = fedinspect.run(
        config, data=clients, validation=few, model=start, strategy=strategy
    ).model
    x = test[0] if kind == "mlp" else model.encode(test[0])
    return {
        "seconds": laps.warm,
        "accuracy": float((model.predict(x, verbose=0).argmax(1) == test[1]).mean()),
    }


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
    from torch_models import BATCH, Classifier

    laps, model = Laps(), Classifier(kind)

    class Timed(TrainingProcessCallback):
        def after_central_iteration(self, *_: object, **__: object) -> tuple:
            laps()
            return False, Metrics()

    slices = {at: [torch.tensor(x), torch.tensor(y)] for at, (x, y) in enumerate(clients)}
    data = FederatedDataset.from_slices(slices, get_user_sampler("minimize_reuse", list(slices)))
    FederatedAveraging().run(
        NNAlgorithmParams(rounds + 1, 10**6, len(clients), None),
        SimulatedBackend(data, data, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(model, model.optimizer, torch.optim.SGD(model.parameters(), 1.0)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.1, local_batch_size=BATCH),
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
