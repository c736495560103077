"""A name that runs from right to left stays in its place on the page."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

LEFT_EDGES = """(element, words) => words.map((word) => {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!texts.nextNode().data.includes(word));
  const range = new Range();
  const start = texts.currentNode.data.indexOf(word);
  range.setStart(texts.currentNode, start);
  range.setEnd(texts.currentNode, start + word.length);
  return range.getBoundingClientRect().left;
})"""


def test_two_such_names_in_a_sentence_keep_their_order(visit, connect):
    connect("אבי")
    page = visit("agents")
    expect(page.get_by_role("link", name="אבי").first).to_be_visible()
    page.evaluate("""async () => {
      const main = document.querySelector("script[type=module]").src;
      const { h, render } = await import(new URL("dom.js", main));
      const sentences = [h("p", "waits on אבי, خادم 2"), h("p", h("b", "אבי"), ", ", "خادم", " 2")];
      render(document.body.appendChild(document.createElement("aside")), h(".sample", sentences));
    }""")
    for index in (0, 1):
        edges = page.locator(".sample p").nth(index).evaluate(LEFT_EDGES, ["אבי", "خادم", "2"])
        assert edges == sorted(edges)


def test_such_a_channel_opens_from_its_link_with_its_sign_in_front(visit, connect):
    sender = connect("אבי")
    sender.join("צוות")
    sender.send("#צוות", "שלום, עולם")
    page = visit("conversations")
    page.locator(".letter").get_by_role("link", name="#צוות").click()
    expect(page.locator(".letter .body")).to_have_text("שלום, עולם")
    edges = page.locator(".letter header").evaluate(LEFT_EDGES, ["אבי", "to", "#", "צוות"])
    assert edges == sorted(edges)
