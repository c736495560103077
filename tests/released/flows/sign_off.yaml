name: sign_off
version: 1.0.0
steps:
  - {id: sign, goal: Sign the notes off, agent: erin}
