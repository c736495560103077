import tenfour


@tenfour.step
def count(text: str) -> int:
    return len(text.split())
