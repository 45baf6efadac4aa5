"""A simulated table of samples for the forest's and the experiment's benchmarks."""

import numpy as np


def simulated_metrics(
    rows: int, features: int, levels: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Correlated float32 features, cut to about `levels` values, and skewed, noisy heights."""
    random = np.random.default_rng(rows + features)
    hidden = random.normal(size=(rows, 6))
    table = hidden @ random.normal(size=(6, features)) + random.normal(size=(rows, features))
    if levels:
        table = np.rint(table / np.ptp(table, axis=0) * levels)
    is_cleared = hidden[:, 0] < -1.4
    heights = 32 + 2 * hidden[:, 1] + hidden[:, 2] * hidden[:, 3] - 18 * is_cleared
    return table.astype(np.float32), heights + random.normal(scale=2.5, size=rows)
