"""The relaxation rules, the solver, and the map between offsets before and after deletion."""
