"""Branch islands: chains of plain `b` instructions that carry a `b` or `bl` beyond its 128 MiB."""
