"""The link map, the other listings, and the tables of the relaxation report."""
