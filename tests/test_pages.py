"""The rendered book, in headless Chromium. Run `make book` first."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]
HTML = ROOT / "_build" / "html"
PAGES = sorted(path.stem for path in (ROOT / "book").glob("*.md"))


def need(present, message):
    if not present:
        (pytest.fail if os.environ.get("METRICRL_REQUIRE_BROWSER") else pytest.skip)(
            message
        )


@pytest.fixture(scope="module")
def browser():
    names = [
        os.environ.get("CHROMIUM", "chromium"),
        "chromium-browser",
        "google-chrome",
    ]
    path = next(filter(None, map(shutil.which, names)), None)
    need(path, "No Chromium on PATH; install it, or set CHROMIUM to its path.")
    need((HTML / "index.html").exists(), "The book is not built; run `make book`.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.mark.parametrize("name", PAGES)
def test_page_renders_offline(browser, name):
    page, problems = browser.new_page(viewport={"width": 400, "height": 800}), []

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    page.route(re.compile("^https?:"), refuse)
    page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
    page.on("requestfailed", lambda request: problems.append(f"failed: {request.url}"))
    page.goto((HTML / "book" / f"{name}.html").as_uri())
    if page.locator("article .math").count():
        page.wait_for_function(
            "[...document.querySelectorAll('article .math')]"
            ".every(node => node.querySelector('mjx-container'))"
        )
    assert not page.locator("mjx-merror").count()
    assert page.evaluate(
        "[...document.querySelectorAll('article img')]"
        ".every(image => image.naturalWidth && image.alt)"
    )
    assert not re.search(r"\{eval\}|\$\$|np\.float", page.inner_text("article"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert not problems

    if "{code-cell}" in (ROOT / "book" / f"{name}.md").read_text("utf-8"):
        link = page.locator("a[href$='.ipynb']").get_attribute("href")
        cells = json.loads((HTML / "book" / link).read_text("utf-8"))["cells"]
        assert all(c["execution_count"] for c in cells if c["cell_type"] == "code")
        assert not re.search(r"\{eval\}|\{literalinclude\}", str(cells))
    page.close()
