# Needs no key: tenfour run examples/hello.yaml --input '{"names": ["Ada", "Linus"], "loud": true}'
name: hello
version: 1.0.0
description: Greets each name, and shouts if asked to.
input:
  type: object
  properties:
    names: {type: array, items: {type: string}, default: [world]}
    loud: {type: boolean, default: false}
output: {type: string}
steps:
  - id: greet
    for_each: "{{ input.names }}"
    uses: shell
    with: {run: [printf, "Hello, %s!", "{{ item }}"]}
  - id: shout
    if: "{{ input.loud }}"
    uses: shell
    with:
      run: tr a-z A-Z
      stdin: "{{ steps.greet.output | join(' ', 'stdout') }}"
result: "{{ steps.shout.output.stdout if input.loud else steps.greet.output | join(' ', 'stdout') }}"
