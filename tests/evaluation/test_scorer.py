"""The estimate of Dice for cases without a mask."""

import numpy as np
import pytest

from wsseg.evaluation.scorer import estimate_dice


@pytest.mark.parametrize(
    ("expected_dice", "stroke_iou", "expected_estimate"),
    [
        (0.76, 1.0, 0.74),
        (1.0, 1.0, 0.9),
        (0.99, 0.2, 0.2),
        (0.0, 0.0, 0.0),
        (0.76, np.nan, 0.74),
        (0.0, np.nan, np.nan),
    ],
    ids=["uncertain-border", "certain-border", "confident-error", "missed", "unscribbled", "absent"],
)
def test_estimate_takes_lower_evidence_and_skips_absent_class(expected_dice, stroke_iou, expected_estimate):
    np.testing.assert_allclose(estimate_dice(expected_dice, stroke_iou), expected_estimate)
