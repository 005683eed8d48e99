name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

env:
  REQUIRE_TOOLS: "1"

jobs:
  package:
    name: ${{ matrix.package }}, Python ${{ matrix.python }}, ${{ matrix.age }} requirements
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        package: [jaxpr-core, jaxility, dextiny, taxpr, ironwood, jixp]
        python: ["3.12", "3.13"]
        age: [oldest, newest]
        exclude: [{ python: "3.13", age: oldest }] # some floors have no wheels for it
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.package == 'jaxility'
        run: .ci/install
      - run: uvx nox -s "tests(${{ matrix.package }}-${{ matrix.age }})"

  workspace:
    name: ${{ matrix.sessions }}
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        sessions: [lint types docs, cross, packaging, robots jaxterity, libraries, acados, instructions, export mcp, fmu jixp_scripts]
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: .ci/install
      - run: uv run nox -s ${{ matrix.sessions }}

  explorer:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: CHROMIUM="$(command -v google-chrome)" .ci/jixp
