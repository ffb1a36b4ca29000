"""Verifying the output of any linker against some of its inputs. `verify.py` shows the steps."""
