"""Optimizers, schedulers, and the update that runs them over the flat arrays."""

from nntrain.optim.optimizers import Adam, Optimizer, optimizers
from nntrain.optim.schedulers import Scheduler, SchedulerState, is_cost, schedulers
from nntrain.optim.update import Treatment, Update

__all__ = [
    "Adam",
    "Optimizer",
    "Scheduler",
    "SchedulerState",
    "Treatment",
    "Update",
    "is_cost",
    "optimizers",
    "schedulers",
]
