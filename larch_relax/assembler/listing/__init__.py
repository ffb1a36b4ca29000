"""The listing of `-a`: each line of source beside the bytes that it made."""
