name: crew
version: 1.0.0
budget: {launches: 9}
steps:
  - {id: notes, goal: Write the notes, agent: scribe, files: [notes.md], check: [test, -s, notes.md], review: critic}
  - {id: docs, goal: Write the docs, agent: critic, depends_on: [notes], check: ["false"], attempts: 1}
