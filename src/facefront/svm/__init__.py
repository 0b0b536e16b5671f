"""Support vector machines: the solver, cross-validation and the searches for C and gamma."""
