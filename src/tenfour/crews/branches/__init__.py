"""A crew's work in git: the run's branch, each task's worktree, and how commits get from one to the other.

`worktrees` makes and removes them, and `kept_files` saves what a commit cannot hold. `merging` is the one way
onto a shared branch, and `pull_requests` offers a finished branch for review. `checkout_watch` notices if a
worker changes the user's own checkout.
"""
