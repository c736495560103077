"""The control room inside a real Hermes dashboard."""

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from tests.rig.hermes import Hermes
from tests.rig.processes import has_ended, matching
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

# The Desktop app is not run. This stands in for its published plugin interface, on the dashboard's React and
# the backend that the two share. Like the app's loader, it resolves no other import.
AS_DESKTOP = """async source => {
  const { fetchJSON } = window.__HERMES_PLUGIN_SDK__;
  const module = text => URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  const offered = {
    "@hermes/plugin-sdk": module('export const ROUTES_AREA = "routes", SIDEBAR_NAV_AREA = "nav"'),
    react: module("export const { createElement, useEffect, useState } = window.__HERMES_PLUGIN_SDK__.React"),
  };
  const linked = source.replace(/from "(.+)"/g, (_, name) => `from "${offered[name]}"`);
  const { default: plugin } = await import(module(linked));
  const areas = {};
  plugin.register({
    rest: (path, options) => fetchJSON(`/api/plugins/${plugin.id}${path}`, options),
    registerMany: parts => parts.forEach(part => (areas[part.area] = part)),
  });
  const { createElement } = window.__HERMES_PLUGIN_SDK__.React;
  const Panel = () => createElement("div", { id: "desktop", style: { height: 600 } }, areas.routes.render());
  window.__HERMES_PLUGINS__.register("tenfour", Panel);
  return [plugin.id, areas.routes.data.path === areas.nav.data.path];
}"""


def test_the_tab_and_the_desktop_panel_show_the_page_which_ends_with_hermes(page, run, user, alice, bob):
    bob.me(policy="hold")
    alice.send("bob", "run the tests")
    with Hermes(user) as hermes:
        run("setup", "hermes", "--desktop")
        dashboard = hermes.dashboard(PYTHONPATH=hermes.packages)
        assert page.request.post(f"{dashboard.url}/api/plugins/tenfour/room").status == 401
        page.goto(f"{dashboard.url}/tenfour")
        expect(page.get_by_role("navigation").get_by_role("link", name="Tenfour")).to_be_visible()
        tab = page.frame_locator("iframe[title=Tenfour]")
        expect(tab.locator("html")).to_have_css("color-scheme", "dark")  # As the dashboard is.
        tab.get_by_role("button", name="Release").click()
        assert bob.read(timeout=60)[0].body == "run the tests"

        panel = hermes.folder / "desktop-plugins/tenfour/plugin.js"
        assert page.evaluate(AS_DESKTOP, panel.read_text()) == [panel.parent.name, True]
        expect(page.frame_locator("#desktop iframe").get_by_text("Nothing needs you")).to_be_visible()

        family = psutil.Process(dashboard.pid).children(recursive=True)
        [room] = matching(lambda each, words: "--embedded" in words and each in family)
        assert "PYTHONPATH" not in room.environ()
        dashboard.kill()
        eventually(lambda: has_ended(room))


def test_the_desktop_apps_backend_gives_the_address_while_it_holds_a_session(run, user, model, person):
    with Hermes(user) as hermes:
        run("setup", "hermes", "--desktop")
        backend = hermes.desktop(model)
        backend.create().submit("hello")
        eventually(lambda: [agent for agent in person.who() if agent.host == "hermes"])
        login = {"Authorization": "Bearer dummy"}
        room = httpx2.post(f"{backend.url}/api/plugins/tenfour/room", headers=login, timeout=60).json()
        assert "url" in room, room
        assert "<title>Tenfour" in httpx2.get(room["url"], timeout=60).text
