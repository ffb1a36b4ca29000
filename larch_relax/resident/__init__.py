"""The warm process behind `shims --resident`.

A shim runs `client`, which connects to `server`, which hands the connection to an idle `worker`.
"""
