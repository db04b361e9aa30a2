"""How fast this machine multiplies matrices, and so how short each benchmark's round could be."""

import torch
from race import timed
from recipes import EMBEDDING, UNITS

SIDE = 2048
# The multiplications of a round's forward passes. The backward passes have twice as many.
ROUNDS = {
    # One full layer for 128 tokens. Our last layer computes the first token alone.
    "bert": 5 * 352 * 128 * (12 * 128**2 + 2 * 128 * 128),
    "cnn": 50 * 50 * (30**2 * 27 * 32 + 28**2 * 288 * 64 + 14**2 * 64 * 128),
    "lstm": 10 * 160 * 100 * (EMBEDDING + UNITS) * 4 * UNITS,
    "gru": 10 * 160 * 100 * (EMBEDDING + UNITS) * 3 * UNITS,
}


def rate(dtype: torch.dtype) -> float:
    """Multiplications a second, by oneDNN on all cores. NumPy's BLAS may reach only half that."""
    square = torch.rand(SIDE, SIDE, dtype=dtype).to_mkldnn()
    return SIDE**3 / min(timed(lambda: torch.nn.functional.linear(square, square), 10))


if __name__ == "__main__":
    has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    for dtype in (torch.float32, *[torch.bfloat16] * has_bfloat16):
        found = rate(dtype)
        least = ", ".join(f"{kind} {3 * count / found:.2f} s" for kind, count in ROUNDS.items())
        print(f"{dtype}: {2 * found / 1e9:.0f} GFLOP/s; {least}")
