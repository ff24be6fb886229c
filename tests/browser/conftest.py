"""Real Chromium, and the servers that the command line starts."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from tests.support import needs

_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("OMTOOLKIT_CHROMIUM") or shutil.which("chromium")
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "there is no chromium on PATH; install it or set OMTOOLKIT_CHROMIUM"
        )
    playwright = needs("playwright.sync_api")
    playwright.expect.set_options(timeout=90_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_QUIET)


@pytest.fixture
def page(browser):
    """Fails the test if the page asks for anything that its own server does not have."""
    page = browser.new_page(viewport={"width": 1280, "height": 2000})
    page.set_default_timeout(90_000)
    origins = set()
    page.on("request", lambda request: origins.update(re.findall("^https?://[^/]+", request.url)))
    yield page
    page.close()
    assert len(origins) == 1, origins


@contextmanager
def serving(folder, *words, opens_browser=False):
    """Start `omtoolkit WORDS` in `folder`, and give the address that it prints."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    private = {f"JUPYTER_{name}_DIR": str(folder / name) for name in ("CONFIG", "RUNTIME")}
    command = [sys.executable, "-m", "omtoolkit", *map(str, words), f"--port={port}"]
    command += ["--no-browser"] * (not opens_browser)
    log = folder / "server.log"
    with log.open("w") as stream:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | private, stdout=stream, stderr=stream
        )
    try:
        for _ in range(600):
            found = re.search(rf"http://127\.0\.0\.1:{port}/\S*token=\w{{20,}}", log.read_text())
            with socket.socket() as probe:
                if found and probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        else:
            pytest.fail(log.read_text())
        yield found[0]
    finally:
        server.terminate()
        server.wait(60)
