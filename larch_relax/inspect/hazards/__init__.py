"""What in an object can go wrong when it is relaxed. `scan.py` lists the checks."""
