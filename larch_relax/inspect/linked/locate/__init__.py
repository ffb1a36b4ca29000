"""Working out where each input section went in the linked file. `placement.py` shows the steps."""
