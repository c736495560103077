# Save as .github/workflows/review.yml, and pr_review.yaml in .tenfour/flows/. In the repository's settings,
# add the secret ANTHROPIC_API_KEY, and the variables REVIEW_MODEL and TENFOUR_SOURCE (git+https://...).
name: Review
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  review:
    # A pull request from a fork is given no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}  # The flow as merged, not as the pull request has it.
      - run: pipx install "$SOURCE"
        env:
          SOURCE: ${{ vars.TENFOUR_SOURCE }}
      - run: tenfour run pr_review --input "$INPUT" --replay-dir replays
        env:
          INPUT: '{"repo": "${{ github.repository }}", "number": ${{ github.event.number }}, "provider": "anthropic"}'
          TENFOUR_LLM_PROVIDERS: '{"anthropic": {"model": "${{ vars.REVIEW_MODEL }}"}}'
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: replay
          path: replays/
