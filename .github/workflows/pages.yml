# Publish the book. In the repository's settings, set the Pages source to GitHub Actions.
name: pages
on:
  push:
    branches: [main]
permissions:
  contents: read
  pages: write
  id-token: write
concurrency: pages
jobs:
  publish:
    runs-on: ubuntu-latest
    environment: github-pages
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/configure-pages@v6
        id: pages
      - run: make book
        env:
          METRICRL_BOOK_URL: ${{ steps.pages.outputs.base_url }}
          METRICRL_REPOSITORY_URL: ${{ github.server_url }}/${{ github.repository }}
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - uses: actions/deploy-pages@v5
