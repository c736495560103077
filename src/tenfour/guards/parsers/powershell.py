"""Restates a PowerShell command as the bash that would change the same files, for `bash` to read.

The result is never run. As with bash, this is best effort: every branch is taken to run, and a value that
only running the command would reveal is skipped.
"""

import re
import shlex

_UNKNOWN = '"$?"'  # The bash reader gives this no value.
_QUOTED = r"""'(?:[^']|'')*+'|"(?:[^"`]|`.|"")*+\""""
_TOKEN = re.compile(
    rf"""(?P<space>[^\S\n]++|`\r?\n|<\#.*?(?:\#>|\Z)|\#[^\n]*+)
    |(?P<here>@(?P<quote>['"])\r?\n.*?(?:\n(?P=quote)@|\Z))
    |(?P<redirect>[\d*]?>>?(?:&\d)?)
    |(?P<open>[$@]?[({{])
    |(?P<close>[)}}])
    |(?P<end>[;|&\n])
    |(?P<comma>,)
    |(?P<assignment>\$(?P<variable>[A-Za-z_]\w*+)\s*+=)
    |(?P<word>(?:{_QUOTED}|`.|\$\{{\w+\}}|[^\s;|&(){{}},'"`])++)""",
    re.DOTALL | re.VERBOSE,
)
_PART = re.compile(rf"{_QUOTED}|(?:`.|[^'\"])+", re.DOTALL)
_PIECE = re.compile(r"`(?P<escaped>.)|\$\{?(?P<variable>[\w:]+)\}?|(?P<opaque>\$\(.*)|[^`$]+|.", re.DOTALL)
_FILE_METHOD = re.compile(r"\[(system\.)?io\.file\]::(append|create|delete|write)\w*", re.IGNORECASE)

_PATH_PARAMETERS = ("path", "literalpath", "filepath", "lp", "pspath")
_VALUED_PARAMETERS = (
    *_PATH_PARAMETERS,
    "destination",
    "newname",
    "name",
    "value",
    "inputobject",
    "itemtype",
    "type",
    "target",
    "encoding",
    "width",
    "delimiter",
    "filter",
    "include",
    "exclude",
    "variable",
    "erroraction",
    "ea",
)
_SWITCHES = ("force", "recurse", "append", "whatif")

# What each cmdlet and alias does, as a bash command.
_COMMANDS = {
    name: command
    for command, names in {
        "tee -a": "add-content ac",
        "tee": "set-content clear-content clc out-file tee-object tee export-csv epcsv "
        "export-clixml new-item ni",
        "rm -r": "remove-item ri rm rmdir del erase rd",
        "cp -r": "copy-item cpi cp copy",
        "mv": "move-item mi mv move",
        "mv -T": "rename-item rni ren",
        "cd": "set-location sl cd chdir",
        "pushd": "push-location pushd",
        "popd": "pop-location popd",
    }.items()
    for name in names.split()
}


class _PowerShellStatement:
    def __init__(self, *, is_file_method: bool = False) -> None:
        self.arguments: list[list[str]] = []
        """Each is a list of words as they were typed, since `a, b` is one argument."""
        self.outputs: list[tuple[str, str]] = []
        """Each is `>` or `>>`, and the word after it."""
        self.variable = ""
        """The variable that it assigns to."""
        self.after = ""
        """The token before, if that was a comma or a redirection."""
        self.is_file_method = is_file_method

    def add(self, word: str) -> None:
        if self.after in (">", ">>"):
            self.outputs.append((self.after, word))
        elif self.after == "," and self.arguments:
            self.arguments[-1].append(word)
        else:
            self.arguments.append([word])
        self.after = ""


def command_of(arguments: list[str]) -> str:
    """Return the command that `pwsh` runs with these arguments, or "" if that or its folder is not plain."""
    for number, argument in enumerate(arguments):
        if re.fullmatch("--?(c|command)", argument, re.IGNORECASE):
            return " ".join(arguments[number + 1 :])
        if re.match("--?(f|wd|wo)", argument, re.IGNORECASE) or argument.lower().endswith(".ps1"):
            break
    return ""


def as_bash(command: str) -> str:
    return "\n".join(line for statement in _statements(command) for line in _lines(statement))


def _statements(command: str) -> list[_PowerShellStatement]:
    """Return the statements in the order that they run: those in brackets come before the one around them."""
    finished: list[_PowerShellStatement] = []
    enclosing: list[_PowerShellStatement] = []
    current = _PowerShellStatement()
    for token in _TOKEN.finditer(command):
        match token.lastgroup:
            case "word":
                current.add(token[0])
            case "here":
                current.add("$()")
            case "assignment":
                current.variable = token["variable"].upper()
            case "comma":
                current.after = ","
            case "redirect" if "&" not in token[0]:
                current.after = token[0].lstrip("*0123456789")
            case "open":
                is_call = bool(current.arguments and _FILE_METHOD.fullmatch(current.arguments[-1][-1]))
                enclosing.append(current)
                current = _PowerShellStatement(is_file_method=is_call)
            case "close" if enclosing:
                finished.append(current)
                current = enclosing.pop()
                current.add("$()")
            case "end" if current.after != ",":
                finished.append(current)
                current = _PowerShellStatement()
    return [*finished, current, *enclosing]


def _lines(statement: _PowerShellStatement) -> list[str]:
    lines = [f": {operator} {_word(output)}" for operator, output in statement.outputs]
    words = [word for argument in statement.arguments for word in argument]
    if not words:
        return lines
    program = re.split(r"[\\/]", words[0].strip("'\""))[-1].lower().removesuffix(".exe")
    if statement.is_file_method:
        lines.append(f"tee -- {_word(words[0])}")
    elif program in _COMMANDS:
        lines += _cmdlet(_COMMANDS[program], statement.arguments[1:])
    elif _is_set_content(words):
        lines += _cmdlet("tee", statement.arguments[1:])
    elif re.fullmatch(r"\w[\w-]*", program):
        lines.append(" ".join([f"'{program}'", *map(_word, words[1:])]))
    if statement.variable:
        is_text = len(words) == 1 and words[0].startswith(("'", '"', "$"))
        lines.append(f"{statement.variable}={_word(words[0]) if is_text else _UNKNOWN}")
    return lines


def _is_set_content(words: list[str]) -> bool:
    """Say whether this is the alias `sc`. In PowerShell 7 it is a program, which takes a verb first."""
    return words[0].lower() == "sc" and len(words) > 1 and not re.fullmatch(r"\w+|\\\\[^\\]+|/\?", words[1])


def _cmdlet(command: str, arguments: list[list[str]]) -> list[str]:
    named, positional = _bind(arguments)
    if "whatif" in named:
        return []
    if command == "tee" and "append" in named:
        command = "tee -a"
    paths = next((named[name] for name in _PATH_PARAMETERS if name in named), None)
    if paths is None:
        paths = positional.pop(0) if positional else []
    sources = [_word(path, wildcards="literalpath" not in named) for path in paths]
    second = named.get("destination") or named.get("newname") or next(iter(positional), ["."])
    if command == "mv -T" and paths:  # The new name is in the folder of the old one.
        return [f"mv -T -- {sources[0]} {sources[0]}/../{_word(second[0])}"]
    if command in ("cp -r", "mv"):
        sources.append(_word(second[0]))
    elif "name" in named:
        sources = [f"{folder}/{_word(named['name'][0])}" for folder in sources or ["."]]
    return [" ".join([command, "--", *sources])]


def _bind(arguments: list[list[str]]) -> tuple[dict[str, list[str]], list[list[str]]]:
    """Return the named and the positional arguments. A name may be in any letter case, and cut short."""
    named: dict[str, list[str]] = {}
    positional = []
    rest = iter(arguments)
    for first, *more in rest:
        if not first.startswith("-"):
            positional.append([first, *more])
            continue
        typed, _, attached = first[1:].partition(":")
        known = (name for name in (*_SWITCHES, *_VALUED_PARAMETERS) if name.startswith(typed.lower()))
        name = next(known, typed)
        if name in _VALUED_PARAMETERS:
            named[name] = [attached, *more] if attached else next(rest, ["$()"])
        elif attached.lower() != "$false":
            named[name] = []
    return named, positional


def _word(typed: str, *, wildcards: bool = False) -> str:
    """Return the bash word with the same value. Cmdlets expand wildcards even within quotes."""
    pieces = ['"${HOME}"'] if re.match(r"""['"]?~[\\/]""", typed) else []
    for part in _PART.findall(typed.replace("~", "", 1) if pieces else typed):
        if part.startswith("'"):
            pieces.append(_literal(part[1:-1].replace("''", "'"), wildcards))
            continue
        for piece in _PIECE.finditer(part[1:-1].replace('""', '"') if part.startswith('"') else part):
            if piece["opaque"] or ":" in (piece["variable"] or ""):
                pieces.append(_UNKNOWN)
            elif piece["variable"]:
                pieces.append(f'"${{{piece["variable"].upper()}}}"')
            else:
                pieces.append(_literal(piece["escaped"] or piece[0], wildcards))
    return "".join(pieces) or "''"


def _literal(text: str, wildcards: bool) -> str:
    parts = re.split(r"([*?])", text.replace("\\", "/"))
    return "".join(part if wildcards and part in ("*", "?") else shlex.quote(part) for part in parts if part)
