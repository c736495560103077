name: count
version: 1.0.0
python: words.py
steps:
  - {id: count, uses: words.count, with: {text: one two three}}
