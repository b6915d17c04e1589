"""A stage's optimizer and learning-rate schedule, from wsseg's `OptimizerFactory` or from stock parts."""

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from wsseg.engine.optimizer import OptimizerFactory, compute_schedule_factor
from wsseg.stock import report_part_errors

type OptimizerConstructor = Callable[[Iterable[nn.Parameter]], Optimizer]
type SchedulerConstructor = Callable[..., LRScheduler]

LENGTH_PARAMETERS = ("T_max", "total_steps", "total_iters", "t_total", "num_iter")  # of stock schedulers, in steps
STRETCHED_SCHEDULE_LENGTH = 1000
STOCK_OPTIMIZER_WARMUP_FRACTION = 0.05
STOCK_OPTIMIZER_DECAY_POWER = 0.9
SCHEDULER_ADVICE = "It is built from the optimizer alone, and its `step` takes no argument."


class StageOptimization:
    """Builds the optimizer of `module`, and sets its learning rate before each step.

    Without a `scheduler`, the rate warms up and then decays polynomially. A stock scheduler advances once per step. If
    its length, such as `T_max`, is not set, it is stretched over the stage instead, whose steps need not be known.
    """

    def __init__(
        self,
        module: nn.Module,
        optimizer: OptimizerFactory | OptimizerConstructor,
        scheduler: SchedulerConstructor | None,
    ) -> None:
        self._factory = optimizer if isinstance(optimizer, OptimizerFactory) else None
        with report_part_errors("optimizer", "It is built from the parameters alone."):
            self.optimizer = (
                optimizer.build_optimizer(module)
                if isinstance(optimizer, OptimizerFactory)
                else optimizer(module.parameters())
            )
            inspect.signature(self.optimizer.step).bind()
        for group in self.optimizer.param_groups:
            group["lr"] = group.setdefault("peak", group["lr"])
        self._scheduler = None
        self._scheduler_step_count = 0
        if scheduler:
            length_arguments = _find_unset_length(scheduler)
            self._is_stretched = bool(length_arguments)
            with report_part_errors("lr_scheduler", SCHEDULER_ADVICE):
                self._scheduler = scheduler(self.optimizer, **length_arguments)
                inspect.signature(self._scheduler.step).bind()

    def apply_schedule(self, stage_fraction: float, step_count: int) -> None:
        """Set the hyperparameters for a stage that has completed `stage_fraction` in `step_count` steps."""
        if self._scheduler:
            target_count = int(stage_fraction * STRETCHED_SCHEDULE_LENGTH) if self._is_stretched else step_count
            self._advance_scheduler(self._scheduler, target_count)
            if self._factory:
                self._factory.scale_weight_decay(self.optimizer, stage_fraction, step_count)
        elif self._factory:
            self._factory.apply_schedule(self.optimizer, stage_fraction, step_count)
        else:
            factor = compute_schedule_factor(
                stage_fraction, STOCK_OPTIMIZER_WARMUP_FRACTION, STOCK_OPTIMIZER_DECAY_POWER
            )
            for group in self.optimizer.param_groups:
                group["lr"] = group["peak"] * factor

    def _advance_scheduler(self, scheduler: LRScheduler, target_count: int) -> None:
        """A resumed training repeats the scheduler's steps, so a checkpoint needs none of its state."""
        last_step = getattr(scheduler, "total_steps", target_count + 1) - 1  # OneCycleLR raises an error beyond it
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about a step before the optimizer's
            for _ in range(self._scheduler_step_count, min(target_count, last_step)):
                scheduler.step()
                self._scheduler_step_count += 1


def _find_unset_length(scheduler: SchedulerConstructor) -> dict[str, Any]:
    """Return the keyword argument that stretches `scheduler`, if it has a length that the config does not set."""
    configured_names = getattr(scheduler, "keywords", {}).keys()
    if "epochs" in configured_names:
        return {}
    names = (inspect.signature(scheduler).parameters.keys() & LENGTH_PARAMETERS) - configured_names
    return dict.fromkeys(names, STRETCHED_SCHEDULE_LENGTH)
