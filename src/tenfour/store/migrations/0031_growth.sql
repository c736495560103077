-- Merging or deleting an agent follows each foreign key to it. Without an index, each would read a whole table.
CREATE INDEX messages_by_sender ON messages (sender_id);
CREATE INDEX messages_by_recipient ON messages (recipient_id) WHERE recipient_id IS NOT NULL;
CREATE INDEX attempts_by_agent ON attempts (agent_id, outcome);
CREATE INDEX declines_by_agent ON declines (agent_id);
CREATE INDEX claims_by_agent ON claims (agent_id);
CREATE INDEX deferred_responses_by_agent ON deferred_responses (agent_id);
CREATE INDEX edits_by_agent ON edits (agent_id, path);
CREATE INDEX overwrites_by_owner ON overwrites (owner_id);
CREATE INDEX overwrites_by_author ON overwrites (by_id);
CREATE INDEX runs_by_starter ON runs (starter_id);
CREATE INDEX wakes_by_waker ON wakes (waker_id);
CREATE INDEX subagents ON agents (parent_id) WHERE parent_id IS NOT NULL;

-- It held only the queued copies. With all of them it serves the foreign key too, at no cost to a send.
DROP INDEX inboxes;
CREATE INDEX inboxes ON deliveries (agent_id, state, seq);

-- A plain message is in neither of these.
CREATE INDEX threads ON messages (thread) WHERE thread IS NOT NULL;
CREATE INDEX messages_by_kind ON messages (kind) WHERE kind != 'message';

-- Which messages hold each run of three characters. It covers the messages up to `machine.indexed_seq`.
ALTER TABLE machine ADD COLUMN indexed_seq INTEGER NOT NULL DEFAULT 0;
CREATE VIRTUAL TABLE message_text USING fts5 (
    text, content = '', contentless_delete = 1, detail = none, tokenize = 'trigram case_sensitive 1'
);
INSERT INTO message_text (message_text, rank) VALUES ('pgsz', 1980);  -- One block fills one page of the store.
CREATE VIRTUAL TABLE message_trigrams USING fts5vocab (message_text, instance);

-- Pruning goes by these times. For the rows that are here already, they start now.
ALTER TABLE agents ADD COLUMN created REAL;
UPDATE agents SET created = unixepoch();
ALTER TABLE conversations ADD COLUMN used REAL NOT NULL DEFAULT 0;
UPDATE conversations SET used = unixepoch();
CREATE INDEX conversations_by_agent ON conversations (agent_id, used);
ALTER TABLE handoffs ADD COLUMN time REAL NOT NULL DEFAULT 0;  -- when the run was first sent, or when it came
UPDATE handoffs SET time = unixepoch();
