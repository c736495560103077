-- NOCASE knows only ASCII, so other names are compared in Python. This finds them without reading the rest.
CREATE INDEX unicode_agents ON agents (name) WHERE octet_length(name) > length(name);
