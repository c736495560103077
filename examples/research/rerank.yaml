name: rerank
description: Keeps the texts that a cross-encoder scores highest for the query.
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
    uses: models.rerank
    with: {query: "{{ input.query }}", texts: "{{ input.texts }}", keep: "{{ input.keep }}"}
