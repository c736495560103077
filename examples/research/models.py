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


def text_of(hit):
    return f"{hit['title']}. {hit['snippet']}"


def best(hits, scores, keep):
    scored = [hit | {"score": round(float(score), 4)} for hit, score in zip(hits, scores, strict=True)]
    return sorted(scored, key=lambda hit: -hit["score"])[:keep]


@tenfour.step
def nearest(query: str, hits: list[dict], keep: int) -> list[dict]:
    vectors = embedder().encode([query, *map(text_of, hits)], normalize_embeddings=True)
    return best(hits, vectors[1:] @ vectors[0], keep)


@tenfour.step
def rerank(query: str, hits: list[dict], keep: int) -> list[dict]:
    return best(hits, reranker().predict([(query, text_of(hit)) for hit in hits]) if hits else [], keep)
