# Needs no key: tenfour run examples/approval.yaml, then answer from another terminal as it says.
name: approval
version: 1.0.0
description: Does something only if the person says true.
steps:
  - id: plan
    uses: shell
    with: {run: [echo, release 1.4 is ready]}
  - id: approve
    goal: Publish it? Answer true or false.
    agent: person
    depends_on: [plan]
    output: {type: boolean}
  - id: publish
    if: "{{ steps.approve.output }}"
    once: true
    uses: shell
    with: {run: [echo, published]}
