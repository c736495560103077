-- About how many bytes the worktree took when it was checked out.
ALTER TABLE request_worktrees ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
