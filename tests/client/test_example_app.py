"""The example, from its one command, in Chromium."""

import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from fednews.client import Article
from fednews.server.service import articles
from fednews.server.service.state import State

DEMO = Path(__file__).parents[2] / "examples" / "reader" / "demo.py"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>Bold</b> &amp; more"


@pytest.fixture
def demo(encoder):
    command = [sys.executable, DEMO, "--no-browser", "--crowd", "50", "--every", "2"]
    with subprocess.Popen(
        [*command, "--encoder", encoder, "--horizon", "16s"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            folder = Path(process.stdout.readline().split()[-1])
            process.stdout.readline()
            yield process.stdout.readline().split()[1], State.open(folder)
        finally:
            process.terminate()
    assert (process.returncode, folder.exists()) == (0, False)


def test_the_feed_adapts_the_budget_shows_and_headlines_stay_text(chromium, demo):
    url, state = demo
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(url)
        stories = page.locator("#feed span")
        expect(stories).to_have_count(8)
        before = stories.all_inner_texts()
        stories.nth(3).click()
        expect(page.locator("#clicks")).to_have_text("1")
        assert stories.all_inner_texts()[:3] != before[:3]

        expect(page.locator("#budget")).to_have_text(re.compile("Rounds joined: [1-8]"))
        expect(page.locator("#traffic")).to_contain_text("noised and masked vector")
        page.get_by_label("Help to train").uncheck()
        expect(page.locator("#outcome")).to_contain_text("opted out")
        spent = page.locator("#budget").inner_text()

        articles.add(state, [Article("markup", MARKUP)])
        articles.retire(state, older_than=5)
        for _ in range(300):
            page.get_by_role("button", name="Erase my clicks").click()
            page.wait_for_timeout(200)
            if stories.count() == 1:
                break
        expect(stories).to_have_text([MARKUP])
        assert (page.title(), page.locator("#feed img, #feed b").count()) == ("fednews reader", 0)
        expect(page.locator("#clicks")).to_have_text("0")
        expect(page.locator("#budget")).to_have_text(spent)

    elsewhere = urllib.request.Request(f"{url}/feed", b"{}", {"Origin": "https://news.example"})
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(elsewhere)
