"""The process in which pydensecrf runs, as it can abort. It reads one job from standard input."""

import io
import sys

import numpy as np

ITERATIONS = 5


def refined(chances: np.ndarray, kernels: list[tuple[np.ndarray, float]]) -> np.ndarray:
    """Mean-field inference with a Potts model. Each kernel is its features [feature, point] and its weight."""
    from pydensecrf import densecrf

    crf, clipped = densecrf.DenseCRF(len(chances), 2), np.clip(chances, 1e-5, 1 - 1e-5)
    crf.setUnaryEnergy(np.ascontiguousarray(-np.log([1 - clipped, clipped]), np.float32))
    for features, weight in kernels:
        crf.addPairwiseEnergy(np.ascontiguousarray(features, np.float32), compat=weight)
    return np.array(crf.inference(ITERATIONS))[1]


def main() -> None:
    job = np.load(io.BytesIO(sys.stdin.buffer.read()), allow_pickle=False)
    kernels = [
        (job[name], float(weight)) for name, weight in zip(("appearance", "smoothness"), job["weights"], strict=True)
    ]
    sys.stdout.buffer.write(refined(job["chances"], kernels).astype(np.float32).tobytes())


if __name__ == "__main__":
    main()
