"""The passes between symbol resolution and layout."""
