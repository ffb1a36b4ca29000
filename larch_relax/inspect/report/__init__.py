"""What a link did at each site, as a summary, as JSON and as a page."""
