"""The one training loop."""

import math
import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.distributed import ReduceOp

from wsseg.config_migration import migrate_method_state
from wsseg.engine.batches import BatchBuilder
from wsseg.engine.budget import Budget
from wsseg.engine.dataset import PatchDataset
from wsseg.engine.distributed import all_reduce_tensor, broadcast_state, get_rank, get_world_size, wrap_data_parallel
from wsseg.engine.events import FINAL_EVENTS, RunEvents, RunOutputs
from wsseg.engine.optimization import OptimizerConstructor, SchedulerConstructor, StageOptimization
from wsseg.engine.optimizer import OptimizerFactory
from wsseg.errors import InputError
from wsseg.hardware import convert_to_channels_last
from wsseg.losses.stock import adapt_loss
from wsseg.methods import BackgroundPriorLoss, Method, Stage
from wsseg.transforms import Sample


class Trainer(SupervisedTrainer):
    """Runs a method's stages in turn, by swapping the `network` and `optimizer` that MONAI's iteration uses.

    Handlers read `stage`, `budget_fraction` (the used fraction of the budget) and `loss_terms` (of the last step),
    and exchange results through `outputs` and `RunEvents`.
    All that is random in a step follows from the seed and the step's number. Under `torchrun`, each rank has a batch
    of its own, and only the first has the handlers that lack `on_every_rank`.

    Args:
        augmentation, patch_size: as in `AugmentationPipeline`.
        optimizer_factory, lr_scheduler: as in `StageOptimization`.
        loss: replaces the method's loss on the labels.
        max_epochs: one more limit for the budget. An epoch is as many samples as there are labeled slices.
    """

    _item_indices: Iterator[int]  # of the dataset's items in this stage

    def __init__(
        self,
        budget: Budget,
        method: Method,
        dataset: PatchDataset,
        augmentation: Any,
        patch_size: Sequence[PositiveInt],
        optimizer_factory: OptimizerFactory | OptimizerConstructor,
        inferer: Inferer,
        device: str | torch.device,
        lr_scheduler: SchedulerConstructor | None = None,
        loss: nn.Module | None = None,
        background_prior: BackgroundPriorLoss | None = None,
        batch_size: PositiveInt = 8,
        max_epochs: PositiveInt | None = None,
        seed: NonNegativeInt = 0,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        self.budget = budget
        self.dataset = dataset
        self.batch_builder = BatchBuilder(dataset, augmentation, patch_size, torch.device(device))
        self.optimizer_factory = optimizer_factory
        self.lr_scheduler = lr_scheduler
        self.batch_size = batch_size
        self.seed = seed
        self.outputs = RunOutputs()
        if loss is not None:
            method.supervision.loss = adapt_loss(loss, dataset.class_count)
        method.supervision.background_prior = background_prior
        self.method = convert_to_channels_last(method.to(device))
        self.stages = method.build_stages()
        for stage in self.stages:
            stage.add_module("supervision", method.supervision)  # so that all ranks share its buffers
        self.budget_fraction = 0.0
        self.loss_terms: dict[str, float] = {}
        self._enter_stage(0, 0.0, 0)
        super().__init__(
            device=device,
            max_epochs=sys.maxsize,
            train_data_loader=self._generate_batches(),
            epoch_length=math.ceil(len(dataset.labeled_indices) / (batch_size * get_world_size())),
            network=self.network,
            optimizer=self.optimizer,
            loss_function=lambda terms, _: torch.stack(list(terms.values())).sum(),
            prepare_batch=lambda batch, *_: (batch, None),
            inferer=inferer,
            event_names=[RunEvents],
            decollate=False,
            optim_set_to_none=True,
        )
        budget.resolve_limits(max_epochs, self.state.epoch_length)
        self.add_event_handler(Events.STARTED, lambda: self.fire_event(RunEvents.RUN_OPENED))
        for handler in train_handlers:
            if get_rank() == 0 or hasattr(handler, "on_every_rank"):
                handler.attach(self)
        self.add_event_handler(Events.STARTED, self._start_training)
        self.add_event_handler(Events.TERMINATE, self._fire_final_events)
        self.add_event_handler(IterationEvents.LOSS_COMPLETED, self._record_loss_terms)
        self.add_event_handler(Events.ITERATION_COMPLETED, self._advance_budget)
        self.add_event_handler(Events.EXCEPTION_RAISED, _raise_exception)

    @property
    def stage(self) -> Stage:
        return self.stages[self.stage_index]

    def create_checkpoint(self) -> dict[str, Any]:
        """All that the next step depends on, as plain values and tensors."""
        return {
            "method": self.method.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "stage": [self.stage_index, self.stage_start, self.stage_first_step],
            "step": self.state.iteration,
            "spent": self.budget_fraction,
        }

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.method.load_state_dict(migrate_method_state(checkpoint["method"], self.method.state_dict()))
        self.state.iteration, self.budget_fraction = checkpoint["step"], checkpoint["spent"]
        self.network = self.stage  # a stage has one parallel wrapper at a time
        self._enter_stage(*checkpoint["stage"])
        stage_step_count = self.state.iteration - self.stage_first_step
        self._apply_schedule(stage_step_count)
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        self._item_indices = islice(self._item_indices, stage_step_count * self.batch_size, None)

    def _start_training(self) -> None:
        self.fire_event(RunEvents.RESUMPTION_REQUESTED)
        broadcast_state(self.method)  # a handler that loads weights runs on rank 0 alone
        has_last_stage_step = self.stage is self.stages[-1] and self.state.iteration > self.stage_first_step
        if has_last_stage_step and self.budget_fraction >= 1:  # restored from the checkpoint of the last step
            self.terminate()
        else:
            self.budget.start_clock(self.budget_fraction)

    def _fire_final_events(self) -> None:
        self.network = self.stage  # the parallel wrapper would keep the ranks' threads alive
        for event in FINAL_EVENTS:
            self.fire_event(event)

    def _enter_stage(self, index: int, start_fraction: float, first_step: int) -> None:
        cumulative_weights = list(accumulate(stage.budget_weight for stage in self.stages))
        self.stage_index = index
        self.stage_start = start_fraction
        self.stage_end = cumulative_weights[index] / cumulative_weights[-1]
        self.stage_first_step = first_step
        if self.stage.frozen_module:
            self.stage.frozen_module.requires_grad_(False).eval()
        self.network = wrap_data_parallel(self.stage)
        self._optimization = StageOptimization(self.stage.trainable_modules, self.optimizer_factory, self.lr_scheduler)
        self.optimizer = self._optimization.optimizer
        self._apply_schedule(0)
        pool = self.dataset.build_sampling_pool(self.stage.max_unlabeled_fraction)
        rng = np.random.default_rng([self.seed, 0, index])
        all_ranks_indices = (item_index for _ in count() for item_index in rng.permutation(pool))
        self._item_indices = islice(all_ranks_indices, get_rank(), None, get_world_size())

    def _apply_schedule(self, step_count: int) -> None:
        stage_length = max(self.stage_end - self.stage_start, 1e-9)
        self.method.stage_fraction = (self.budget_fraction - self.stage_start) / stage_length
        self._optimization.apply_schedule(self.method.stage_fraction, step_count)

    def _generate_batches(self) -> Iterator[Sample]:
        while True:
            yield self.batch_builder.build_batch(
                list(islice(self._item_indices, self.batch_size)),
                np.random.default_rng([self.seed, 1, self.state.iteration, get_rank()]),
                self.method.stage_fraction,
                self._predict_pseudo_labels if self.stage.predict_pseudo_labels else None,
            )

    @torch.no_grad()
    def _predict_pseudo_labels(self, image: Tensor, label: Tensor) -> Tensor | None:
        return self.inferer(image, self.stage.predict_pseudo_labels, label)  # type: ignore[arg-type]

    def _record_loss_terms(self) -> None:
        terms = self.state.output["pred"]
        means = all_reduce_tensor(torch.stack(list(terms.values())).detach(), ReduceOp.SUM) / get_world_size()
        self.loss_terms = dict(zip(terms, means.tolist(), strict=True))
        self.budget_fraction = all_reduce_tensor(
            torch.tensor(self.budget.compute_used_fraction(self.state.iteration), dtype=torch.float64), ReduceOp.MAX
        ).item()
        if not all(map(math.isfinite, self.loss_terms.values())):
            raise InputError(f"The loss is {self.loss_terms} at step {self.state.iteration}. Lower the learning rate.")

    def _advance_budget(self) -> None:
        if self.budget_fraction < self.stage_end:
            self._apply_schedule(self.state.iteration - self.stage_first_step)
            return
        self.optimizer.zero_grad()
        broadcast_state(self.method)
        if self.stage is self.stages[-1]:
            self.terminate()
        else:
            self._enter_stage(self.stage_index + 1, self.budget_fraction, self.state.iteration)


def _raise_exception(trainer: Trainer, error: BaseException) -> None:
    """Ignite swallows an exception that any handler has seen."""
    raise error
