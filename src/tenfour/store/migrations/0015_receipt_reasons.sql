-- Why a delivery is in its state is a code (`ReceiptReason` in core/states.py).
-- `reason_value` is the name or the number that the code's sentence mentions.
ALTER TABLE deliveries ADD COLUMN reason TEXT;
ALTER TABLE deliveries RENAME COLUMN detail TO reason_value;

WITH sentences (pattern, code) AS (VALUES
    ('their policy holds mail until *', 'held_policy'),
    ('it waits until the person there allows your machine*', 'held_machine'),
    ('it waits until the user releases it *', 'held_token'),
    ('released by the person', 'released'),
    ('refused by the person', 'refused_by_user'),
    ('their policy refuses mail', 'policy_refuses'),
    ('their inbox is at the limit of *', 'too_many_unread'),
    ('their inbox is at its size limit*', 'inbox_too_large'),
    ('offline; send without --now*', 'offline'),
    ('they have left the channel', 'left_channel'),
    ('their machine was not heard from *', 'not_heard_from'),
    ('their machine was revoked', 'machine_revoked'),
    ('its channel was given another secret', 'secret_changed'),
    ('its time ran out before it was read', 'timed_out'),
    ('taken back by its sender', 'withdrawn_by_sender'),
    ('the request was cancelled', 'request_cancelled'),
    ('reassigned*', 'reassigned'),
    ('the task has ended', 'task_ended'),
    ('it ended, and its parent has a copy', 'subagent_ended'),
    ('its launch failed', 'launch_failed'),
    ('its worker has ended', 'worker_ended'),
    ('in the prompt of its launch', 'in_launch_prompt'),
    ('its first [0-9]* characters, *', 'cut')
)
UPDATE deliveries SET reason = coalesce((SELECT code FROM sentences WHERE reason_value GLOB pattern), 'other')
WHERE reason_value != '';

-- A sentence that has no code is kept whole.
UPDATE deliveries SET reason_value = CASE reason
    WHEN 'reassigned' THEN substr(reason_value, length('reassigned to ') + 1)
    WHEN 'cut' THEN CAST(CAST(replace(substr(reason_value, length('its first ') + 1), ',', '') AS INTEGER) AS TEXT)
    ELSE ''
END WHERE reason != 'other';

ALTER TABLE deliveries DROP COLUMN hold;
