"""`Budget`'s time limit."""

import pytest

from wsseg.engine import Budget


@pytest.mark.parametrize(("reserved_seconds", "expected_fraction"), [(20, 0.25), (500, 0.5)])
def test_budget_subtracts_setup_and_scoring_but_keeps_one_third_for_training(
    monkeypatch, reserved_seconds, expected_fraction
):
    current_time = 100
    monkeypatch.setattr("wsseg.engine.budget.time.monotonic", lambda: current_time)
    budget = Budget(minutes=2, elapsed_seconds=5, default={"steps": 1})
    budget.resolve_limits(None, 10)
    current_time += 15
    budget.reserve_cases(1)
    budget.set_seconds_per_case((reserved_seconds - 3) / 1.2)  # the budget adds a margin of 20% and then 3 s
    budget.start_clock()
    current_time += 20
    assert budget.compute_used_fraction(1000) == pytest.approx(expected_fraction)
