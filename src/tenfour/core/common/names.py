from tenfour.config import names


def unknown(what: str, name: str, known: list[str]) -> str:
    hint = names.suggestion(name, known) or f" Choose from: {', '.join(dict.fromkeys(known)) or 'none'}."
    return f"there is no {what} {name!r:.80}.{hint}"
