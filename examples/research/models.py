"""Each model is loaded when it is first used, so a machine that only calls these steps needs no library."""

from functools import cache

import tenfour


@cache
def embedder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


@cache
def reranker():
    from sentence_transformers import CrossEncoder

    return CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")


def best(texts, scores, keep):
    ranked = sorted(zip(texts, scores, strict=True), key=lambda pair: -float(pair[1]))
    return [text for text, _ in ranked[:keep]]


@tenfour.step
def nearest(query: str, texts: list[str], keep: int) -> list[str]:
    wanted, *vectors = embedder().encode([query, *texts], normalize_embeddings=True)
    return best(texts, [vector @ wanted for vector in vectors], keep)


@tenfour.step
def rerank(query: str, texts: list[str], keep: int) -> list[str]:
    return best(texts, reranker().predict([(query, text) for text in texts]) if texts else [], keep)
