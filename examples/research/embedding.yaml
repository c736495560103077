name: embedding
version: 1.0.0
description: Keeps the hits whose embeddings are nearest to the query's.
python: models.py
input:
  type: object
  required: [query, hits]
  properties:
    query: {type: string}
    hits: {type: array, items: {type: object, required: [title, snippet]}}
    keep: {type: integer, minimum: 1, default: 5}
output: {type: array, items: {type: object, required: [title, snippet, score]}}
steps:
  - id: score
    uses: models.nearest
    with: {query: "{{ input.query }}", hits: "{{ input.hits }}", keep: "{{ input.keep }}"}
