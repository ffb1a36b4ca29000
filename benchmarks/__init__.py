"""Times larch-relax beside its peers, and checks it on real programs. Run with `make bench`."""
