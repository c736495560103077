// The Hermes dashboard's tab: the control room itself, in a frame.

(() => {
  const { React, fetchJSON } = window.__HERMES_PLUGIN_SDK__;
  const LOOPBACK = ["127.0.0.1", "localhost", "[::1]"];
  const ELSEWHERE =
    "The control room listens only on the machine that runs Hermes. Open the dashboard there.";
  const STYLE = { width: "100%", height: "calc(100dvh - 7rem)", border: 0, borderRadius: 8 };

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
      ? React.createElement("iframe", { src: room.url, title: "Tenfour", style: STYLE })
      : React.createElement("p", null, room.error?.message ?? "Starting the control room…");
  }

  window.__HERMES_PLUGINS__.register("tenfour", Room);
})();
