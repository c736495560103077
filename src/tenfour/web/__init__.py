"""The control room: a page, and the server that offers it the wire protocol."""
