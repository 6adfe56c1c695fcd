name: Lowest versions
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python .ci/lowest.py
        env:
          PIP_NO_CACHE_DIR: "1" # torch's wheels would be on the runner's small disk twice
