name: embedding
description: Keeps the texts whose embeddings are nearest to the query's.
python: models.py
input:
  type: object
  required: [query, texts]
  properties:
    query: {type: string}
    texts: {type: array, items: {type: string}}
    keep: {type: integer, minimum: 1, default: 5}
output: {type: array, items: {type: string}}
steps:
  - id: score
    uses: models.nearest
    with: {query: "{{ input.query }}", texts: "{{ input.texts }}", keep: "{{ input.keep }}"}
