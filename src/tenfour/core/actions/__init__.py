"""What the everyday operations do: who, me, send, read, ask, answer and reserve.

The rest of `core` works inside one transaction. A function here takes a `Caller`, opens as many
transactions as it needs, and may wait between them. `api` declares these functions as operations. Flows,
crews and schedules call them directly, and so need nothing from `api`.
"""
