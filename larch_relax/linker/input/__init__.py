"""Input files: finding and parsing them, and gathering their sections into one table."""
