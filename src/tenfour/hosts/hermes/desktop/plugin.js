// The Hermes Desktop panel: the control room itself, in a frame. The plugin's dashboard/backend.py starts it.

import { ROUTES_AREA, SIDEBAR_NAV_AREA } from "@hermes/plugin-sdk";
import { createElement, useEffect, useState } from "react";

const PATH = "/tenfour";
const NO_BACKEND = "Tenfour's plugin does not answer. Run `tenfour setup hermes`, and restart Hermes.";

function Room({ ctx }) {
  const [room, setRoom] = useState({});
  useEffect(() => {
    ctx.rest("/room", { method: "POST" }).then(setRoom, () => setRoom({ error: { message: NO_BACKEND } }));
  }, [ctx]);
  return room.url
    ? createElement("iframe", {
        src: room.url,
        title: "Tenfour",
        style: { width: "100%", height: "100%", border: 0 },
      })
    : createElement("p", { style: { padding: 16 } }, room.error?.message ?? "Starting the control room…");
}

export default {
  id: "tenfour",
  name: "Tenfour",
  register(ctx) {
    ctx.registerMany([
      { id: "room", area: ROUTES_AREA, data: { path: PATH }, render: () => createElement(Room, { ctx }) },
      { id: "nav", area: SIDEBAR_NAV_AREA, data: { path: PATH, label: "Tenfour", codicon: "pulse" } },
    ]);
  },
};
