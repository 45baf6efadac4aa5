"""Forest inventory: from a tree list to plots, and from plots to the whole forest."""

from canopyscale.reference.inventory.sampling import SamplingEstimates, sampling_estimates
from canopyscale.reference.inventory.settings import InventorySettings
from canopyscale.reference.inventory.summary import summarise_plots

__all__ = ["InventorySettings", "SamplingEstimates", "sampling_estimates", "summarise_plots"]
