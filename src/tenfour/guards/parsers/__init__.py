"""Finds what a shell command or a patch would do to files, without running it.

`bash` walks a script's statements, expands their words (`bash_words`), and looks each program up in
`known_commands` or `git_commands`. `powershell` restates a PowerShell command as bash, so that both share
those tables. `patches` lists the files in a patch.
"""
