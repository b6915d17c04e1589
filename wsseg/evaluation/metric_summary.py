"""A training's final metrics as single numbers, for MLflow and for `Model.metrics`."""

import pandas as pd

from wsseg.evaluation.tables import average_by_class, average_by_set


def summarize_metrics(metrics: pd.DataFrame, single_set_prefix: str = "") -> dict[str, float]:
    """Return the means in `metrics`, by keys such as `dice` and, with several foreground classes, `dice_liver`.

    With several held-out sets, each key starts with `<set>/`, and otherwise with `single_set_prefix`.
    """
    set_means = average_by_set(metrics)
    class_means = average_by_class(metrics)
    prefixes = {name: f"{name}/" if len(set_means) > 1 else single_set_prefix for name in set_means.index}
    values = {f"{prefixes[set_name]}{metric}": value for (set_name, metric), value in set_means.stack().items()}
    if len(class_means) > len(set_means):
        for (set_name, class_name, metric), value in class_means.stack().items():
            values[f"{prefixes[set_name]}{metric}_{class_name}"] = value
    return {key: float(value) for key, value in values.items()}
