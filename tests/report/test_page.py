import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tests import generate

CLASS_NAMES = ["<b>=x", "=$é_1 & 心$"]
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def report_directory(tmp_path, run_wsseg):
    """The output of `crossval` on a data set whose names contain HTML, LaTeX and spreadsheet syntax."""
    dataset_directory = generate.write_directory_dataset(tmp_path / "<i>data", case_count=6)
    dataset_yaml = f'classes: {{background: 0, "{CLASS_NAMES[0]}": 1, "{CLASS_NAMES[1]}": 2}}\nunlabelled: 255\n'
    (dataset_directory / "dataset.yaml").write_text(dataset_yaml, "utf-8")
    job_options = ("--method", "pce", "--method", "entropy", "--folds", 2, "--fold", 1)
    training_options = ("--steps", 100, "--set", "width=4", "--set", "batch_size=1")
    run_wsseg("crossval", dataset_directory, "--out", "out", *job_options, *training_options)
    return tmp_path / "out"


def test_report_escapes_class_names_in_csv_and_latex(report_directory):
    class_column = pd.read_csv(report_directory / "results.csv")["class"]
    assert set(class_column) == {"mean of classes", CLASS_NAMES[0], f"'{CLASS_NAMES[1]}"}
    latex_source = (report_directory / "results.tex").read_text("utf-8")
    assert r"& \textless{}b\textgreater{}=x & =\$é\_1 \& 心\$ \\" in latex_source


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_page_renders_in_browser_without_external_requests(report_directory):
    page_path = shutil.copy(report_directory / "report.html", report_directory.parent / "standalone.html")
    requested_urls = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS).new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(page_path.as_uri())
        assert page.locator(".headline th").all_inner_texts() == ["method", "mean of classes", *CLASS_NAMES]
        assert page.locator("b, i, script").count() == 0
        expected_mean = pd.read_csv(report_directory / "results.csv")["mean"][0]
        assert page.locator(".headline td").nth(1).inner_text().startswith(f"{expected_mean:.3f} [")
        for expected_text in ("fold 1 of 2", "100 steps", "the last step's weights", "<i>data"):
            assert expected_text in page.locator("dl").inner_text()
        assert page.eval_on_selector_all("img", "images => images.every(image => image.naturalWidth > 0)")
        captions = page.locator(".case").first.locator("figcaption").all_inner_texts()
        assert [text.partition(":")[0] for text in captions] == ["image", "scribbles", "ground truth", "pce", "entropy"]
        page.set_viewport_size({"width": 360, "height": 640})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.locator("summary", has_text="entropy").click()
        assert page.get_by_alt_text("worst cases of entropy").is_visible()
    assert [url for url in requested_urls if not url.startswith("data:")] == [page_path.as_uri()]
