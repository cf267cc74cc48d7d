"""Reading the public CT that recipes, benchmarks and tests share. docs/development.md gives its layout."""
