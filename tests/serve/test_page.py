import os
import shutil
import socket
import threading
from contextlib import ExitStack

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from pyg_seqrec.serve import create_app

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser, trained):
    """`visit(name)` opens a model's page. It must log no error and ask no other origin."""
    problems = []

    def open_page(name, **options):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        app = create_app(trained(name), **options)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        page = stack.enter_context(browser.new_page())
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda note: "503" in note.text or problems.append(note.text))
        page.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
        assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
        expect(page.locator("#model")).to_contain_text(name)
        return page

    with ExitStack() as stack:
        yield open_page
    assert problems == []


def type_into_session(page, *queries):
    for query in queries:
        count = page.locator("#session li").count()
        page.get_by_role("searchbox").fill(query)
        page.keyboard.press("Enter")
        expect(page.locator("#session li")).to_have_count(count + 1)


def expect_recommendations(page, recommender, history):
    best = [item for item, _ in recommender.recommend(history)]
    names = [recommender.catalogue.title(item) or item for item in best]
    expect(page.locator("#next .name:first-child")).to_have_text(names)
    return best


@pytest.mark.parametrize("name", ["tagnn", "surge"])
def test_from_clicks_to_the_graph_behind_a_recommendation(visit, trained, name):
    page, history = visit(name), ["mug-1", "mug-3", "pan-2"]
    expect(page.locator("#next-note")).to_contain_text("popular")
    page.get_by_role("searchbox").fill("enamel")
    expect(page.locator("#matches li")).to_have_count(1)
    page.locator("#matches").get_by_text("Blue Enamel Mug").click()
    type_into_session(page, *history[1:])
    best = expect_recommendations(page, trained(name), history)

    page.locator("#next .choice").nth(2).click()
    explanation = trained(name).explain(history, best[2])
    expect(page.locator("#why-heading")).to_have_text(f"Why {explanation.title or best[2]}")
    shares = [f"{event.weight:.1%}" for event in explanation.events]
    expect(page.locator("#graph .event > text:last-child")).to_have_text(shares)
    expect(page.locator("#graph .edge")).to_have_count(len(set(map(frozenset, explanation.edges))))

    page.locator("#next .action").nth(1).click()
    page.get_by_label("Remove mug-3").first.click()
    expect_recommendations(page, trained(name), ["mug-1", "pan-2", best[1]])
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#graph svg")).to_have_count(0)


def test_ids_and_titles_stay_text(visit, titles):
    page = visit("tagnn")
    type_into_session(page, "tent-1", "<b>odd</b>")
    expect(page.locator("#session li")).to_have_text([titles["tent-1"], "<i>Odd</i>"])
    expect(page.locator("#matches")).to_contain_text("<b>odd</b>")
    expect(page.locator("#graph .event").last).to_contain_text("<i>Odd</i>")
    assert page.locator("img, b, i").count() == 0


def test_a_baseline_without_titles_by_keyboard_alone(visit, trained):
    page = visit("popular")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.locator("#matches li")).to_have_count(15)
    second = page.locator("#matches li").nth(1).inner_text()
    for key in ["ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#session li")).to_have_text([second])
    expect(page.locator("#next-note")).to_contain_text("add it")
    expect_recommendations(page, trained("popular"), [second])
    expect(page.locator("#why-note")).to_contain_text("no graph")

    page.locator("#session button").press("Enter")
    expect(page.locator("#session li")).to_have_count(0)
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_refusal_is_shown(visit):
    expect(visit("popular", max_queue=0).get_by_role("alert")).to_contain_text("queue is full")
