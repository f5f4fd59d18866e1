"""Training one step at a time, under the caller's control."""

from nntrain.api.model import Model, Source, learner_of
from nntrain.errors import DataError
from nntrain.training import Mode


class Session:
    """Steps through a model, or one opened from a path or bytes. It starts in eval mode."""

    def __init__(self, model: Model | Source, train_mode: bool = False) -> None:
        self.model = model if isinstance(model, Model) else Model(model)
        learner_of(self.model)
        self._training = bool(train_mode)

    def train(self) -> None:
        """From now on a step updates the weights."""
        self._training = True

    def eval(self) -> None:
        """From now on a step only goes forward."""
        self._training = False

    @property
    def is_train(self) -> bool:
        return self._training

    @property
    def is_eval(self) -> bool:
        return not self._training

    def step(self, x: object, y: object) -> float:
        """The mean loss of raw samples; in train mode, the weights then learn from them."""
        learner = learner_of(self.model)
        stepper, preprocessing = learner.stepper, learner.preprocessing
        engine, signature = stepper.engine, stepper.engine.network.signature
        runner = engine.runner(Mode.TRAIN if self._training else Mode.EVALUATE)
        inputs = preprocessing.inputs(x, signature)
        if not (count := len(inputs[0])):
            raise DataError("a step needs at least one sample")
        labels, total = preprocessing.labels(y, signature, count), 0.0
        with engine.running():
            for batch in runner.fill(inputs, labels):
                if self._training:
                    stepper.step(batch)
                    learner.trained, learner.learned = True, preprocessing
                else:
                    runner.run(batch)
                total += runner.loss * batch.count
        return total / count
