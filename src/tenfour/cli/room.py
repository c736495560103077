"""The commands that show agents at work: the control room, and the demo."""

from tenfour.api.caller import current_folder
from tenfour.api.declare import operation
from tenfour.cli.shell import Shell


class RoomCommands:
    _shell: Shell

    @operation("local")
    def web(self, *, port: int | None = None, open: bool = True, embedded: bool = False) -> None:
        """Open the control room: a live page of who is doing what, where you can step in.

        port: On 127.0.0.1. The default is 10004, or any if that is taken.
        open: Open it in your browser.
        embedded: For a host's plugin: let the page be framed, and end when standard input does.
        """
        from tenfour.web import server

        self._shell.caller.require_person("The control room")
        server.run(current_folder(), port, lambda url: self._show_page(url, open), is_embedded=embedded)

    def _show_page(self, url: str, in_browser: bool) -> None:
        from tenfour.web import browser

        self._shell.print({"url": url}, f"The control room is at {url}\nKeep that private. Ctrl-C stops it.")
        if in_browser:
            browser.open_privately(url)

    @operation("local")
    def demo(self, *, web: bool = False, open: bool = True) -> None:
        """Watch real agent processes talk, in a throwaway home. It needs no key and no host.

        web: Show them in the control room, where you can step in.
        open: Open the control room in your browser.
        """
        from tenfour.runtime import demo, scene

        if web:
            scene.play(lambda url: self._show_page(url, open))
            return
        for line in demo.play():
            self._shell.print({"line": line}, line)
