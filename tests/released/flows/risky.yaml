name: risky
version: 1.0.0
steps:
  - {id: publish, once: true, uses: shell, with: {run: exit 1}}
  - {id: after, depends_on: [publish], uses: shell, with: {run: [echo, went on]}}
