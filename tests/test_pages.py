"""The rendered book, in headless Chromium. Run `make book` first."""

import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
HTML = ROOT / "_build" / "html"
PAGES = sorted(path.stem for path in (ROOT / "book").glob("*.md"))
PHONE = {"width": 390, "height": 800}
HANG = 600_000  # ms; every wait is for an event, which a busy machine only delays

expect.set_options(timeout=HANG)

# The least contrast between any text and what lies behind it, as WCAG defines it.
CONTRAST = """() => {
  const channels = (color) => color.match(/[\\d.]+/g).map(Number);
  const linear = (v) => (v < 10.3 ? v / 3294 : ((v / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) =>
    0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const behind = (node) => {
    const color = channels(getComputedStyle(node).backgroundColor);
    return (color[3] ?? 1) > 0.5 ? color : behind(node.parentElement);
  };
  const texts = document.querySelectorAll(
    "article :is(p, td, th, output, button, dt:target span)"
  );
  return Math.min(...[...texts].filter((node) => node.innerText).map((node) => {
    const ratio = light(channels(getComputedStyle(node).color)) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""

# Equations and tables that are too wide, and either do not scroll or do not say so.
CUT_OFF = """() => {
  const boxes = "span.math, div.math > mjx-container, :has(> table)";
  return [...document.querySelectorAll(`article :is(${boxes})`)]
    .filter((box) => {
      const content = box.querySelector("table") ?? box.querySelector("mjx-math");
      return content?.offsetWidth > box.offsetWidth + 3;
    })
    .filter((box) => {
      const scroller = box.closest(".text_html") ?? box;
      const cue = (box.closest("div.math") ?? scroller).nextElementSibling;
      const scrolls = getComputedStyle(scroller).overflowX === "auto";
      return !(scrolls && cue?.matches(".scroll-cue:not([hidden])"));
    })
    .map((box) => box.textContent.slice(0, 60));
}"""

# Printed output that is too wide, and does not say so.
CUT_OFF_TEXT = """() => [...document.querySelectorAll("article .cell_output pre")]
  .filter((text) => text.checkVisibility() && text.scrollWidth > text.clientWidth + 3)
  .filter((text) => !text.nextElementSibling?.matches(".scroll-cue:not([hidden])"))
  .map((text) => text.textContent.slice(0, 60))"""

# Tables whose row labels scroll away, or leave less than a third for the columns.
LOST_LABELS = """() => [...document.querySelectorAll("article table")].filter((t) => {
  const box = t.closest(".pst-scrollable-table-container, .text_html");
  const row = t.tBodies[0].rows[0];
  const label = row.querySelector("th:last-of-type") ?? row.cells[0];
  const left = box.getBoundingClientRect().left;
  const edge = () => label.getBoundingClientRect().right - left;
  const before = edge();
  box.scrollLeft = box.scrollWidth;
  const moved = Math.abs(edge() - before) > 3;
  return box.scrollLeft > 1 && (moved || before > (2 / 3) * box.clientWidth);
}).map((table) => table.innerText.slice(0, 60))"""

# Tables with no caption: neither their own, nor a paragraph in italics just below.
UNCAPTIONED = """() => [...document.querySelectorAll("article table")].filter((t) => {
  let next = t.closest("div.cell") ?? t.closest(".pst-scrollable-table-container");
  do next = next.nextElementSibling; while (next?.matches(".scroll-cue"));
  return !t.caption && next?.firstChild?.nodeName !== "EM";
}).map((table) => table.innerText.slice(0, 60))"""

# The text of the prose, without what is already a link.
UNLINKED = """() => {
  const copy = document.querySelector("article").cloneNode(true);
  const rest = "a, h1, h2, h3, pre, code, table.dataframe, summary, .slider";
  copy.querySelectorAll(rest).forEach((node) => node.remove());
  return copy.textContent;
}"""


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
    flags = ["--disable-quic", "--disable-background-networking"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=flags, timeout=HANG)


@pytest.fixture(scope="module")
def site():
    """The book's address on a local server, which search needs for its snippets."""
    handler = partial(SimpleHTTPRequestHandler, directory=HTML)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture
def page(browser, site):
    """A phone. The test fails on a script error, or a failed or outside request."""
    page = browser.new_page(viewport=PHONE, has_touch=True, reduced_motion="reduce")
    page.set_default_timeout(HANG)
    problems = []
    outside = re.compile(f"^(?!{re.escape(site)})https?:")
    page.route(outside, lambda route: route.abort())
    page.on("pageerror", lambda error: problems.append(f"script error: {error}"))
    page.on("requestfailed", lambda request: problems.append(request.url))
    page.on("response", lambda reply: reply.status < 400 or problems.append(reply.url))
    yield page
    found = list(problems)  # closing cancels whatever is still loading
    page.close()
    assert not found


def visit(page, name):
    """Open a page from its file, as a reader does after `make book`."""
    page.goto((HTML / "book" / f"{name}.html").as_uri())
    page.evaluate(
        """async () => {
          await window.MathJax?.startup.promise;
          await document.fonts.ready;
          for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
        }"""
    )


def check_slider(page, slider):
    control, shown = slider.locator("input"), slider.locator("img:visible")
    frames = slider.locator("img").evaluate_all("all => all.map(image => image.src)")
    assert len(set(frames)) > 1
    control.press("Home")
    control.press("ArrowRight")
    assert shown.get_attribute("src") == frames[1]
    box = control.bounding_box()
    control.tap(position={"x": box["width"] - 2, "y": box["height"] / 2})
    assert shown.get_attribute("src") == frames[-1]
    assert slider.locator("output").text_content() == shown.get_attribute("data-label")


@pytest.mark.parametrize("name", PAGES)
def test_page_reads_on_a_phone(page, name):
    visit(page, name)
    assert not page.locator("article .math:not(:has(mjx-container)), mjx-merror").all()
    assert not re.search(r"\{eval\}|\$\$|np\.float\d+\(", page.inner_text("article"))
    assert not re.search(r"Eq\.\s[123]\b(?!\.\d)", page.evaluate(UNLINKED))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert not page.evaluate(UNCAPTIONED)
    assert not page.evaluate(CUT_OFF)
    assert not page.evaluate(CUT_OFF_TEXT)
    assert not page.evaluate(LOST_LABELS)
    for theme in ("dark", "light"):
        page.evaluate(f"document.documentElement.dataset.theme = '{theme}'")
        assert page.evaluate(CONTRAST) >= 4.5, theme

    images = page.locator("article img")
    assert images.evaluate_all("all => all.every(i => i.naturalWidth && i.alt)")
    for image in page.locator("article img:visible").all():
        image.tap()
        large = page.locator("dialog.enlarged[open] img")
        expect(large).to_have_js_property("complete", True)
        assert large.evaluate("image => image.width >= image.naturalWidth")
        assert large.bounding_box()["x"] >= 0  # the axis is on the left
        page.keyboard.press("Escape")
    for slider in page.locator("article .slider:visible").all():
        check_slider(page, slider)


def test_the_first_screen_has_the_problem_the_verdict_and_the_game(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    visit(page, "index")
    words = "reinforcement learning agent", "a distance under which", "replicates"
    parts = [page.locator("article p", has_text=text).first for text in words]
    parts += [page.locator(".slider"), page.get_by_role("link", name="Figure 2").first]
    for part in parts:
        box = part.bounding_box()
        assert box["y"] >= 0 and box["y"] + box["height"] <= 800


def test_the_front_page_has_figure_2_and_links_each_result_and_loss(page):
    visit(page, "index")
    expect(page.locator("#figure-2-and-what-replicated figure img")).to_be_visible()
    assert page.locator("a[href='experiment.html#figure-2']").count()
    results = page.locator("#beyond-the-paper li").all()
    assert len(results) == 3
    for part in (*results, page.locator("#where-it-does-not-help p")):
        assert part.locator("a:not(.paper-equation)").count()


@pytest.mark.parametrize("name", ["claims", "baselines"])
def test_folded_bars_are_not_stacked(page, name):
    visit(page, name)
    assert not page.locator("div.tag_hide-cell + div.cell:has(details)").count()


def test_an_animation_plays_to_its_end(page):
    page.clock.install()
    page.goto((HTML / "book" / "game.html").as_uri())
    page.get_by_role("button", name="Play").press("Enter")
    page.clock.run_for(20_000)
    assert page.locator(".slider input").evaluate("i => i.value === i.max")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_key_on_the_slider_stops_the_play(page):
    page.clock.install()
    page.goto((HTML / "book" / "game.html").as_uri())
    page.get_by_role("button", name="Play").press("Enter")
    page.locator(".slider input").press("Home")
    page.clock.run_for(20_000)
    expect(page.locator(".slider input")).to_have_value("0")


def test_the_words_tap_to_enlarge_do_so(page):
    visit(page, "index")
    page.locator("figcaption").first.tap(position={"x": 250, "y": 8})
    expect(page.locator("dialog.enlarged[open] img")).to_be_visible()


def test_a_slider_is_enlarged_on_a_desktop(page):
    page.set_viewport_size({"width": 1280, "height": 800})
    visit(page, "entropy")
    small = page.locator(".slider img:visible")
    small.click()
    large = page.locator("dialog.enlarged[open] img")
    assert large.bounding_box()["width"] > 1.3 * small.bounding_box()["width"]


def test_tables_are_numbered(page):
    visit(page, "claims")
    captions = page.locator("p.table-caption").all_inner_texts()
    assert len(captions) == page.locator("article table").count() > 0
    for number, caption in enumerate(captions, start=1):
        assert re.match(rf"Table \d+\.{number} ", caption)


def test_a_notebook_is_downloaded_and_not_shown(page):
    visit(page, "naive")
    expect(page.locator("a[href$='naive.ipynb']")).to_have_attribute("download", "")


def test_the_papers_equations_are_links(page):
    visit(page, "claims")
    page.get_by_role("link", name="Eq. 2").first.click()
    expect(page.locator("div.math:target")).to_have_id("equation-problem")


def test_a_public_name_links_to_a_legible_signature(page):
    visit(page, "principle")
    page.get_by_role("link", name="QMetric").first.click()
    expect(page.locator("dt:target")).to_have_id("metricrl.QMetric")
    page.wait_for_load_state()
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    assert page.evaluate(CONTRAST) >= 4.5


def test_the_bibliography_is_keyed_as_the_text_cites_it(page):
    visit(page, "bibliography")
    assert "Kriminger et al., 2013" in page.inner_text("article")


def test_a_default_can_be_copied_from_the_api(page):
    visit(page, "api")
    text = " ".join(page.locator("dl.py").all_inner_texts())
    assert 'default="' in text and not re.search("[“”]| -- ", text)
    signatures = " ".join(page.locator("dt.sig").all_inner_texts())
    assert "kernel=gram" in signatures and "<" not in signatures


def test_the_drawer_closes_on_a_choice(page):
    visit(page, "kernel")
    page.locator("button.secondary-toggle:visible").tap()
    page.locator("dialog[open]").get_by_role("link", name="weighted metric").tap()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.get_by_role("heading", name="weighted metric")).to_be_in_viewport()


def test_search_gives_readable_snippets(page, site):
    page.goto(f"{site}search.html?q=eigenvalues", wait_until="networkidle")
    expect(page.locator("p.context").first).to_be_visible()
    snippets = page.locator("p.context").all_inner_texts()
    assert snippets and not re.search(r"\\|\$|```|Show code", " ".join(snippets))
    icon = page.locator("link[rel='icon']").get_attribute("href")
    assert page.request.get(site + icon, timeout=HANG).ok


def test_a_search_for_an_argument_lands_on_it(page, site):
    page.goto(f"{site}search.html?q=warm_start", wait_until="networkidle")
    page.locator("ul.search a[href$='api.html']").click()
    expect(
        page.locator("dl.field-list strong", has_text="warm_start")
    ).to_be_in_viewport()


def test_a_search_for_a_shared_argument_says_whose_it_is(page, site):
    page.goto(f"{site}search.html?q=gamma", wait_until="networkidle")
    page.locator("ul.search a[href$='api.html']").click()
    label = page.locator("p.found-in", has_text="In from_log.")
    expect(label).to_be_in_viewport()
    expect(page.locator("strong.found").first).to_be_in_viewport()
    label.get_by_role("link", name="FittedQ").click()
    expect(page.locator("p.found-in", has_text="In FittedQ.")).to_be_in_viewport()
    expect(page.locator("strong.found:target")).to_have_text("gamma")


def test_a_search_for_an_equation_finds_it_first(page, site):
    page.goto(f"{site}search.html?q=Eq.+2", wait_until="networkidle")
    expect(page.locator("p.search-summary")).to_contain_text("found")
    assert "optimisation" in page.locator("ul.search a").first.get_attribute("href")
