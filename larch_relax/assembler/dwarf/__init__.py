"""Line tables and unwind tables that stay right when the code shrinks."""
