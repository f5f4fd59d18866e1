"""Optimizers, schedulers, and the update that runs them over the flat arrays."""

from nntrain.optim.optimizers import Adam, Optimizer, optimizers
from nntrain.optim.schedulers import Scheduler, SchedulerState, is_cost, schedulers
from nntrain.optim.update import ParamGroup, Update

__all__ = [
    "Adam",
    "Optimizer",
    "ParamGroup",
    "Scheduler",
    "SchedulerState",
    "Update",
    "is_cost",
    "optimizers",
    "schedulers",
]
