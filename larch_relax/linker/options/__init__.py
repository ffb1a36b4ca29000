"""The options of a link, and GNU ld's way of spelling them."""
