"""Random seeds that depend on what is computed, never on where or in which order."""

from canopyscale.core.fingerprint import fingerprint


def derive_seed(seed: int, *identity: object) -> int:
    """A 32-bit seed for the work named by `identity`, such as ("fold", 3), under a study's seed."""
    return int(fingerprint(seed, *identity)[:8], 16)
