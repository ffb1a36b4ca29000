"""Turning a finished link into the tables of its report."""
