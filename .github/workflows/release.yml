name: Release

on:
  push:
    tags: ["*-v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: astral-sh/setup-uv@v7
      - run: uvx nox -s release -- "$GITHUB_REF_NAME"
      - run: uv run nox -s packaging -- -k "${GITHUB_REF_NAME%-v*}"
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz --draft --verify-tag
        env:
          GH_TOKEN: ${{ github.token }}
