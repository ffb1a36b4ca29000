"""Listing what is in objects, archives and linked files, as text or JSON."""
