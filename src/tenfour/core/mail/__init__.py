"""Mail: how a message gets from its sender to each of its readers.

`sending.post` stores one row in `messages`, and offers it to each recipient. That makes one row in
`deliveries`, whose state is the sender's receipt. The recipient's policy, the room in its inbox and the
user's permissions decide whether the copy is queued, held or refused. The reason is stored as a code, and
`receipts` has the sentence for each code.

A reader takes its mail, hands it over, and then confirms it. Mail that a dead reader took comes back, marked
as a repeat. `wakes` decides whether queued mail may start a turn of an idle model, and stops loops.

A message to one of the `channels` has a delivery for each member. If a recipient is on another machine, the
message is also put in the `outbox`, from which `links` carries it. `notices` are Tenfour's own messages, and
`retention` deletes finished mail and limits inboxes. `history` finds past mail, with the help of the
`search_index` of its text.

`attached/` keeps the files and git bundles that messages carry. A copy of a message from another machine is
held until its files are here. `commit_queries` asks another machine what a bundle can leave out.
"""
