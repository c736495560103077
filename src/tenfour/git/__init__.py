"""Everything that Tenfour asks of git. This package knows nothing of agents or of the store.

`git_cli` runs the git program, with the repository's hooks and the network switched off. `checkout` answers
the commonest questions (the root, the branch, recent commits) from git's own files, because starting a
process is too slow for a plain command. `trial_merge` finds out whether two checkouts would merge, without
changing either.
"""
