"""The example reader, from its one command, in Chromium. The last test stops the leader."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from fednews.client import Article
from fednews.server.service import articles
from fednews.server.service.state import State
from fednews.simulations.generator.topics import SUBJECTS_PER_TOPIC, TOPICS
from local_flower import wait_until

pytestmark = pytest.mark.slow

DEMO = [sys.executable, Path(__file__).parents[2] / "examples/reader/demo.py", "--no-browser"]
STORIES = 13
PATIENCE = 60  # seconds
PHRASES = [
    phrase.lower()
    for topic in TOPICS
    for subject in range(SUBJECTS_PER_TOPIC)
    for phrase in topic.phrases(subject)
]
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>Bold</b> &amp; more"
FILL_THE_STORAGE = """() => {
    IDBObjectStore.prototype.put = () => {
        throw new DOMException("The quota has been exceeded.", "QuotaExceededError");
    };
}"""


@dataclass
class Demo:
    url: str
    state: State
    leader: psutil.Process


@pytest.fixture(scope="module")
def demo(chromium, encoder):
    """All that `make app` starts. It must be gone without a trace after Ctrl-C."""
    if not (shutil.which("npm") or os.environ.get("CI")):
        pytest.skip("needs Node")
    flags = ["--crowd", "4", "--every", "2", "--trending-window", "5s", "--encoder", encoder]
    with subprocess.Popen(
        [*DEMO, *flags], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            _, starting, opening, _ = (process.stdout.readline().split() for _ in range(4))
            folder = Path(starting[-1])
            children = psutil.Process(process.pid).children()
            [leader] = [child for child in children if "serve" in child.cmdline()]
            yield Demo(opening[1], State.open(folder), leader)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert process.returncode == 0
    assert not folder.parent.exists()
    assert not any(child.is_running() for child in children)


@pytest.fixture(scope="module")
def browser(chromium, demo):
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def context(browser):
    """A new reader, whose pages must throw no error and keep to the Content-Security-Policy."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda line: "Content Security" in line.text and errors.append(line))
        yield context
    assert not errors


@pytest.fixture
def page(context, demo):
    return visit(context, demo)


def visit(context, demo):
    """Open the page in a new tab, and wait for its stories and its model."""
    page = context.new_page()
    page.goto(demo.url)
    expect(headlines(page)).to_have_count(STORIES)
    expect(page.locator("#version")).to_contain_text("version")
    return page


def headlines(page):
    return page.locator("#feed").get_by_role("button", include_hidden=True)


def read(page, place):
    """Open the story in this place of the feed, close it again, and return its headline."""
    headlines(page).nth(place).click()
    title = page.locator("#story-title").inner_text()
    page.get_by_role("button", name="Close", exact=True).click()
    expect(page.locator("#feed").get_by_text(title, exact=True)).to_have_count(0)
    return title


def times_sent(page, message):
    return page.get_by_role("row", name=message).get_by_role("cell").first


def test_read_headlines_never_return_and_one_click_does_not_fill_the_feed(page):
    titles = [read(page, 0)]
    feed = [title.lower() for title in headlines(page).all_inner_texts()]
    assert max(sum(phrase in title for title in feed) for phrase in PHRASES) <= 3

    titles += [read(page, 0) for _ in range(4)]
    page.reload()
    expect(page.locator("#clicks")).to_have_text("5 stories")
    expect(headlines(page)).to_have_count(STORIES)
    feed = headlines(page).all_inner_texts()
    assert len({*feed, *titles}) == STORIES + 5


def test_a_story_says_why_it_was_chosen_and_leads_to_more_like_it(page):
    page.get_by_role("link", name="Science").click()
    expect(page.locator("#feed .kicker b")).to_have_text(["Science"] * STORIES)
    expect(page.locator("#feed time").first).to_contain_text("ago")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    headlines(page).first.click()
    similar = page.get_by_role("list", name="More like this").get_by_role("button")
    expect(similar).to_have_count(4)
    first = page.locator("#story-title").inner_text()
    second = similar.first.inner_text()

    similar.first.click()
    expect(page.locator("#story-title")).to_have_text(second)
    expect(page.locator("#story-text")).to_contain_text(f"Similar to “{first}”")
    page.keyboard.press("Escape")
    expect(page.locator("#feed")).to_contain_text("Because you read")
    assert [url for url in asked if not re.search(r"/v1/|/fednews-web/", url)] == []


def test_the_budget_is_whole_until_a_story_is_read_and_then_shows_trending(context, demo):
    watcher = visit(context.browser.new_context(), demo)
    expect(watcher.locator("#version")).to_contain_text("version 1")  # the crowd's round is over
    watcher.context.close()

    page = visit(context, demo)
    expect(times_sent(page, "Updates for trends")).not_to_have_text("0")
    expect(page.locator("#share")).to_have_text("0% used")

    def spends():  # on a busy machine, an upload may run out of time and send zeros
        read(page, 1)
        page.wait_for_timeout(2000)
        return page.locator("#share").inner_text() != "0% used"

    wait_until(spends, PATIENCE, "trending to spend some budget")
    only_trending = re.compile(r"0 rounds of training and [1-9].* of trends \(ε\s=\s(?!0\.00)[0-9]")
    expect(page.locator("#spending")).to_have_text(only_trending)
    assert page.locator("#meter").evaluate("meter => meter.value") > 0


def test_what_has_left_the_device_is_still_shown_after_a_restart(browser, chromium, demo, tmp_path):
    def start():
        return browser.browser_type.launch_persistent_context(tmp_path, executable_path=chromium)

    with start() as context:
        page = visit(context, demo)
        expect(times_sent(page, "Updates for trends")).not_to_have_text("0")
        page.get_by_role("switch").click()  # so that all that shows later is from before
        expect(page.get_by_role("switch")).not_to_be_checked()
        before = int(times_sent(page, "Updates for trends").inner_text())
    with start() as context:
        page = visit(context, demo)
        assert int(times_sent(page, "Updates for trends").inner_text()) >= before
        expect(times_sent(page, "Signing up")).to_have_text("1")
        expect(page.get_by_role("switch")).not_to_be_checked()


def test_a_double_click_opens_one_story_whatever_has_come_under_the_pointer(page):
    def finish_double_click(target):
        target.hover()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)

    title = headlines(page).nth(2).inner_text()
    headlines(page).nth(2).dblclick(delay=50)
    finish_double_click(page.locator("#similar button").first)
    expect(page.locator("#story-title")).to_have_text(title)

    page.get_by_role("button", name="Close", exact=True).click()
    expect(page.locator("#feed").get_by_text(title, exact=True)).to_have_count(0)
    finish_double_click(headlines(page).first)
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.reload()
    expect(page.locator("#clicks")).to_have_text("1 story")


def test_the_keyboards_focus_comes_back_to_the_same_place_after_each_story(page):
    headlines(page).first.focus()
    for place in (1, 2):
        page.keyboard.press("Tab")
        title = headlines(page).nth(place).inner_text()
        page.keyboard.press("Enter")
        expect(page.locator("#story-title")).to_be_focused()
        page.keyboard.press("Escape")
        expect(page.locator("#feed").get_by_text(title, exact=True)).to_have_count(0)
        expect(headlines(page).nth(place)).to_be_focused()


def test_erasing_clears_the_other_tabs_too(page, context, demo):
    read(page, 0)
    other = visit(context, demo)
    read(other, 0)
    expect(other.locator("#feed")).to_contain_text("Because you read")
    headlines(other).first.click()
    expect(page.locator("#clicks")).to_have_text("3 stories")

    page.get_by_role("button", name="Erase my reading").click()
    expect(other.get_by_role("dialog")).to_be_hidden()
    for tab in (page, other):
        expect(tab.locator("#clicks")).to_have_text("No stories")
        expect(tab.locator("#feed")).not_to_contain_text("Because you read")


def test_an_opt_out_that_failed_does_not_look_saved(page):
    page.evaluate(FILL_THE_STORAGE)
    page.get_by_role("switch").click()
    expect(page.locator("#privacy-problem")).to_contain_text("could not save that choice")
    expect(page.get_by_role("switch")).to_be_checked()
    expect(page.locator("#training-state")).to_contain_text("On.")


def test_a_headline_stays_text_and_fits_a_phone(context, demo):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    story = Article("markup", MARKUP, "culture", summary=MARKUP + "w" * 99, pinned_until=tomorrow)
    articles.add(demo.state, [story])
    page = visit(context, demo)
    page.set_viewport_size({"width": 320, "height": 640})

    def leads():
        page.reload()
        return headlines(page).first.inner_text() == MARKUP or page.wait_for_timeout(2000)

    wait_until(leads, PATIENCE, "the pinned story")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 320
    assert read(page, 0) == MARKUP
    assert page.locator("img").count() == 0
    assert page.title() == "The Daily Example"


def test_a_stopped_server_is_explained_in_plain_words(page, context, demo):
    demo.leader.terminate()
    expect(page.locator("#problem")).to_contain_text("these are the stories on your device")
    read(page, 0)
    expect(headlines(page)).to_have_count(STORIES)

    with context.browser.new_context() as newcomer:
        first_visit = newcomer.new_page()
        first_visit.goto(demo.url)
        expect(first_visit.locator("#problem")).to_have_text(
            "The news cannot be loaded just now. This page will keep trying."
        )


def test_without_node_the_demo_says_what_to_install():
    done = subprocess.run(DEMO, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == 2
    assert "needs Node.js" in done.stderr
