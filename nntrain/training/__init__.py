"""Training a compiled model: steps, epochs, runs with their files, and sweeps."""

from nntrain.training.engine import Engine, Mode
from nntrain.training.history import History
from nntrain.training.learner import Learner
from nntrain.training.loop import Listener, evaluate
from nntrain.training.stepper import Stepper
