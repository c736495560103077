name: greeting
version: 1.0.0
steps:
  - {id: say, uses: shell, with: {run: [echo, "Hello, {{ input.name }}"]}}
result: "{{ steps.say.output.stdout | trim }}"
