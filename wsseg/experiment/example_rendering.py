"""Predicting the cases that a cross-validation's report shows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from PIL import Image

from wsseg.data import Case, DatasetManifest
from wsseg.errors import InputError
from wsseg.evaluation.preview import render_case_row
from wsseg.experiment.crossval_directory import CrossValidationDirectory
from wsseg.experiment.external_predictions import ExternalPredictions
from wsseg.experiment.model import load
from wsseg.inference import Segmenter
from wsseg.report.case_comparison import CaseComparison, compute_case_scores, select_compared_cases
from wsseg.report.results import Results
from wsseg.visualization import render_montage


@dataclass(frozen=True)
class ExampleRenderer:
    """Renders held-out cases, each with the job that held it out, or from another tool's `predictions`."""

    directory: CrossValidationDirectory
    manifest: DatasetManifest
    predictions: Mapping[str, ExternalPredictions]

    def render_examples(self, results: Results) -> tuple[list[CaseComparison], dict[str, Image.Image]]:
        """Return the cases that all methods share, and a montage of each trained method's own examples."""
        case_scores = compute_case_scores(results)
        reasons = select_compared_cases(case_scores)
        comparisons = [CaseComparison(self._get_case(name), reason) for name, reason in reasons.items()]
        montages = {}
        for method in results.metrics_by_method:
            load_segmenter = cache(self._load_segmenter)  # only one method's networks are in memory at a time
            for comparison in comparisons:
                if (comparison.case.name, method) not in case_scores.index:  # it has no score for any case
                    continue
                job_name, score = case_scores.loc[comparison.case.name, method]
                if method in self.predictions:
                    comparison.add_method(method, score, self.predictions[method].read_mask(comparison.case))
                else:
                    prediction = load_segmenter(job_name)(comparison.case.read_image(), map_names=["uncertainty"])
                    comparison.add_method(method, score, prediction.mask, prediction.maps["uncertainty"])
            examples = results.select_example_cases(method)
            if examples and method not in self.predictions:
                montages[method] = self._render_montage(examples, load_segmenter)
        return comparisons, montages

    def _render_montage(
        self, examples: Mapping[str, tuple[str, str, float]], load_segmenter: Callable[[str], Segmenter]
    ) -> Image.Image:
        """Return a row for each of `examples`, which maps a caption to a case, its job and its score."""
        rows = []
        for caption, (case_name, job_name, score) in examples.items():
            row_caption = f"{case_name}: {caption}, {score:.3f}"
            case = self._get_case(case_name)
            rows.append(render_case_row(load_segmenter(job_name), case, row_caption, show_worst_slice=True))
        return render_montage(rows, self.manifest.class_names)

    def _load_segmenter(self, job_name: str) -> Segmenter:
        return load(self.directory.path / job_name).optimized_segmenter

    def _get_case(self, name: str) -> Case:
        case = next((case for case in self.manifest.cases if case.name == name), None)
        if case is None:
            raise InputError(f"A job in {self.directory.path} scored {name!r}, which is not in {self.manifest.root}.")
        return case
