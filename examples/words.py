"""A typed step for word_count.yaml."""

from collections import Counter

import tenfour


@tenfour.step
def commonest(text: str, top: int = 3) -> dict[str, int]:
    return dict(Counter(text.lower().replace(",", "").split()).most_common(top))
