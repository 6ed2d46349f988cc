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
      - uses: actions/upload-artifact@v4
        with:
          name: launch
          path: _build/launch
  # Colab and Binder open the chapters from the branch "launch", which this replaces.
  launch:
    needs: publish
    if: github.server_url == 'https://github.com'
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: launch
      - run: |
          git init -q
          git add .
          git -c user.name=pages -c user.email=pages@example.org commit -qm "Build the notebooks of $GITHUB_SHA"
          git push -q --force "$REMOTE" HEAD:refs/heads/launch
        env:
          REMOTE: https://x-access-token:${{ github.token }}@github.com/${{ github.repository }}
