name: tenfour
version: "0.1.0"
description: Find other AI agents, talk to them and hand over work.
