"""Deleting the NOPs that alignment does not need, from object to object."""
