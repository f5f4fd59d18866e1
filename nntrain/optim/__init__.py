"""Optimizers, schedulers, and the graphs that apply them to the flat arrays."""

from nntrain.optim.optimizers import Adam, Optimizer, optimizers
from nntrain.optim.schedulers import Scheduler, SchedulerState, is_cost, schedulers
from nntrain.optim.update import ParamGroup, Stages
