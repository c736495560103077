name: fragile
version: 1.0.0
steps:
  - {id: first, uses: shell, with: {run: 'echo first | tee -a "$HOME/log"'}}
  - {id: second, depends_on: [first], uses: shell, with: {run: 'cat "$HOME/ready"'}}
result: "{{ steps.first.output.stdout }}{{ steps.second.output.stdout }}"
