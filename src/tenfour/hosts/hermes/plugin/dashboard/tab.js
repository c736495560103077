// The Hermes dashboard's tab: the control room itself, in a frame.

(() => {
  const { React, fetchJSON } = window.__HERMES_PLUGIN_SDK__;
  const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];
  const ELSEWHERE =
    "The control room listens only on the machine that runs Hermes. Open the dashboard there.";
  const STYLE = { width: "100%", height: "calc(100dvh - 7rem)", border: 0, borderRadius: 8 };

  // Light text means a dark theme. A canvas reads a colour however the style sheet spelled it.
  function theme() {
    const pixel = new OffscreenCanvas(1, 1).getContext("2d");
    pixel.fillStyle = getComputedStyle(document.body).color;
    pixel.fillRect(0, 0, 1, 1);
    return pixel.getImageData(0, 0, 1, 1).data[1] > 127 ? "dark" : "light";
  }

  function Room() {
    const [room, setRoom] = React.useState({});
    React.useEffect(() => {
      if (!LOOPBACK.includes(location.hostname)) setRoom({ error: { message: ELSEWHERE } });
      else
        fetchJSON("/api/plugins/tenfour/room", { method: "POST" }).then(setRoom, (error) =>
          setRoom({ error }),
        );
    }, []);
    return room.url
      ? React.createElement("iframe", { src: `${room.url}&theme=${theme()}`, title: "Tenfour", style: STYLE })
      : React.createElement("p", null, room.error?.message ?? "Starting the control room…");
  }

  window.__HERMES_PLUGINS__.register("tenfour", Room);
})();
