name: menu
version: 1.0.0
budget:
  launches: 6
input:
  properties:
    brief:
      type: string
      default: Write a menu
    interfaces:
      type: string
      default: ''
steps:
  - id: notes
    goal: |-
      Write the notes

      This is one task of this brief:
      {{ input.brief }}

      Keep to these interfaces:
      {{ input.interfaces }}
    agent: scribe
    files:
      - notes.md
    check: test -s notes.md
    review: critic
    attempts: 3
