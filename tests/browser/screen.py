"""What a user does on the page, in the words that the page uses."""

import os
from pathlib import Path

from tests.support import needs


def expect(locator):
    return needs("playwright.sync_api").expect(locator)


def tab(page, title):
    """Go to a tab of the dashboard, and give its panel."""
    page.locator(".om-dashboard").get_by_role("tab", name=title, exact=True).click()
    return page.locator(".om-dashboard .widget-tab-contents > .om-panel:visible").first


def button(panel, name):
    return panel.get_by_role("button", name=name, exact=True)


def field(panel, label):
    return panel.get_by_label(label, exact=True).locator("visible=true")


def enter(panel, label, value):
    field(panel, label).fill(str(value))
    field(panel, label).press("Tab")


def upload(page, label, path):
    with page.expect_file_chooser() as chooser:
        button(page, f"upload {label}").click()
    chooser.value.set_files(path)


def photograph(page, name):
    """Only if OMTOOLKIT_SCREENSHOTS names a folder."""
    if folder := os.environ.get("OMTOOLKIT_SCREENSHOTS"):
        page.wait_for_timeout(1200)
        page.locator(".om-dashboard").screenshot(path=Path(folder) / f"{name}.png")
