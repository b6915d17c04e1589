"""The length of a training."""

import time
from collections.abc import Mapping

from pydantic import PositiveFloat, PositiveInt

from wsseg.progress import report_message

MIN_TRAINING_FRACTION = 1 / 3  # of `minutes`, even if the command then overruns
FINALIZATION_SECONDS = 3  # for saving and logging after the last step
INFERENCE_TIME_MARGIN = 1.2


class Budget:
    """The length of all stages together: until the first limit is reached. The clock starts at construction.

    Args:
        steps: the limit in optimizer steps.
        minutes: the limit in wall-clock time, which includes the work after the last step.
        default: the limit, such as `{"steps": 1000}` or `{"epochs": 10}`, that applies if no other is given.
        elapsed_seconds: the part of `minutes` that the command has already used.
    """

    def __init__(
        self,
        steps: PositiveInt | None = None,
        minutes: PositiveFloat | None = None,
        default: Mapping[str, float] | None = None,
        elapsed_seconds: float = 0.0,
    ) -> None:
        self.limits = {name: limit for name, limit in {"steps": steps, "minutes": minutes}.items() if limit}
        self.default = default or {"epochs": 1}
        self._command_start_time = time.monotonic() - elapsed_seconds
        self._final_case_count = 0
        self._seconds_per_case = 0.0

    def resolve_limits(self, epochs: int | None, epoch_length: int) -> None:
        """Add the trainer's limit in epochs of `epoch_length` steps, and apply `default` if there is no limit."""
        if epochs:
            self.limits["epochs"] = epochs
        self.limits = self.limits or dict(self.default)
        self._epoch_length = epoch_length

    def has_time_limit(self) -> bool:
        """Return whether `minutes` is one of the limits."""
        return "minutes" in self.limits

    def reserve_cases(self, case_count: int) -> None:
        """Reserve the time to segment `case_count` more cases after the last step."""
        self._final_case_count += case_count

    def set_seconds_per_case(self, seconds: float) -> None:
        """Set the measured time to segment one case."""
        self._seconds_per_case = seconds

    def start_clock(self, initial_fraction: float = 0.0) -> None:
        """Mark the first step. A resumed training has already used `initial_fraction` of the budget."""
        self._training_start_time = time.monotonic()
        self._initial_fraction = initial_fraction
        if not self.has_time_limit():
            return
        total_seconds = 60 * self.limits["minutes"]
        remaining_seconds = total_seconds - (self._training_start_time - self._command_start_time)
        if self._seconds_per_case:
            inference_seconds = INFERENCE_TIME_MARGIN * self._seconds_per_case * self._final_case_count
            remaining_seconds -= FINALIZATION_SECONDS + inference_seconds
        self._training_seconds = max(remaining_seconds, MIN_TRAINING_FRACTION * total_seconds)
        if remaining_seconds < self._training_seconds:
            overrun_seconds = self._training_seconds - remaining_seconds
            report_message(f"Reading and scoring leave too little time, so this takes {overrun_seconds:.0f} s more.")

    def compute_used_fraction(self, step_count: int) -> float:
        """Return the fraction of the budget, from 0 to 1, that is used after `step_count` steps."""
        usage = {"steps": step_count, "epochs": step_count / self._epoch_length}
        fractions = [usage[name] / limit for name, limit in self.limits.items() if name in usage]
        if self.has_time_limit():
            elapsed_seconds = time.monotonic() - self._training_start_time
            fractions.append(self._initial_fraction + elapsed_seconds / self._training_seconds)
        return min(max(fractions), 1.0)
