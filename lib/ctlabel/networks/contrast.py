"""Making a contrast scan look like a plain one, for training."""

import numpy as np


def without_contrast(hu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Enhanced tissue and blood fall to about 45 HU. So does marrow, while dense bone stays bright."""
    knee, kept = rng.uniform(30, 50), rng.uniform(0.03, 0.3)
    return (hu - (1 - kept) * np.clip(hu - knee, 0, rng.uniform(250, 450))).astype(np.float32)
