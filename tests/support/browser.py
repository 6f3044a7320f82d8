"""A real browser that can reach only what a test serves."""

from contextlib import contextmanager

import pytest

from tests.support.cli import ROOT

_OWN = ("file:", "data:", "blob:", "http://127.0.0.1:")
_AXE = ROOT / "node_modules/axe-core/axe.min.js"
_AUDIT = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}"""


@contextmanager
def open_page(chromium, **options):
    """A page in the browser at the path `chromium`. `options` are those of its context.

    `page.faults` collects uncaught errors and dialogs, and `page.refused` the requests that
    tried to leave the machine.
    """
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 900}, **options})
        page.faults, page.refused = [], []

        def refuse(route):
            page.refused.append(route.request.url)
            route.abort()

        def dismiss(dialog):
            page.faults.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        page.route(lambda url: not url.startswith(_OWN), refuse)
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("dialog", dismiss)
        try:
            yield page
        finally:
            browser.close()


def barriers(page):
    """The serious faults of accessibility that axe finds on the page, in either theme."""
    if not _AXE.exists():
        pytest.skip("needs axe-core: run `npm ci`")
    if not page.evaluate("'axe' in window"):
        page.evaluate(_AXE.read_text(encoding="utf-8"))  # The page's policy forbids a script tag.
    found = []
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        found += [f"{theme}: {fault}" for fault in page.evaluate(_AUDIT)]
    return found
