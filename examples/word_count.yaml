# Needs no key: tenfour run examples/word_count.yaml
name: word_count
version: 1.0.0
description: Calls another flow, then a Python function.
python: words.py
steps:
  - id: greeting
    uses: hello@1.0.0
    with: {names: [north, south]}
  - id: count
    uses: words.commonest
    with: {text: "{{ steps.greeting.output }}", top: 1}
