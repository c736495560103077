# With the flows beside it, this uses every key that a flow file can have.
$schema: flow.schema.json
name: tour
version: 1.2.3
description: Greets people, and has a model sum that up.
input: {type: object, properties: {names: {type: array, default: [Ada, Zoë]}, loud: {type: boolean, default: false}}}
output: {type: object, required: [greetings]}
max_workers: 1
steps:
  - id: greet
    for_each: "{{ input.names }}"
    uses: greeting@1.0.0
    with: {name: "{{ item }}"}
  - id: shout
    if: "{{ input.loud }}"
    uses: shell
    with: {run: [echo, HELLO]}
  - id: long
    description: Its output is large enough to be stored compressed.
    uses: shell
    input: {type: object}
    retries: 1
    backoff: 2s
    timeout: 5m
    with: {run: yes ten-four | head -n 1000}
  - id: draft
    uses: llm.complete
    output: {type: string}
    with: {provider: local, prompt: "Sum up {{ steps.greet.output }}"}
  - id: last
    depends_on: [long, shout]
    uses: shell
    with: {run: [echo, "{{ steps.draft.output }} ({{ input.names | length }})"]}
result: {greetings: "{{ steps.greet.output }}", summary: "{{ steps.last.output.stdout | trim }}"}
