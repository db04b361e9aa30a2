"""A secure, scored federation of a PyTorch CNN on the GPU, beside the same one on the CPU."""

import json
import os
import subprocess
import sys

import numpy as np
import torch
from torch import nn

import fedinspect


def cnn():
    first = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1936, 10))


def federation(path: str) -> dict:
    torch.backends.cudnn.allow_tf32 = False
    config = {
        "data": {"source": "fashion-mnist", "path": path, "rows": 1500, "standardise": True},
        "training": {"optimizer": "sgd", "momentum": 0.5, "batch_size": 32},
        "federation": {"clients": 4, "rounds": 2, "partition": "dirichlet"},
        "contribution": {"scores": ["worth", "shapley", "path", "i1i", "l1o"]},
    }
    result = fedinspect.run(config, model=cnn, progress=False)
    weights = torch.cat([one.flatten() for one in result.model.state_dict().values()])
    scores = {name: score.values for name, score in result.contribution.items()}
    used = torch.cuda.is_available() and torch.cuda.max_memory_allocated() > 0
    return {"gpu": used, "weights": weights.tolist(), **scores}


if __name__ == "__main__":
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        print(json.dumps(federation(sys.argv[1])))
        sys.exit()
    line, environment = [sys.executable, *sys.argv], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    cpu = json.loads(subprocess.check_output(line, env=environment))
    gpu = federation(sys.argv[1])
    print("on the GPU:", gpu.pop("gpu"), "and without:", cpu.pop("gpu"))
    for name, values in gpu.items():
        print(f"{name} differ by at most {np.abs(np.subtract(values, cpu[name])).max():.1e}")
