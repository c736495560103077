"""The control room: a page in the browser that shows the agents at work, and lets the user step in.

`page_server` serves the files in `page/`, and offers the ordinary wire protocol to one token, which acts as
the user. `room_methods` adds the `room_*` methods that only the page needs. The page is plain ES modules,
with no build step. It waits on `room_changes`, and then loads its current view again.
"""
