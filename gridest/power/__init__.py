"""Grid model, meters, areas, sparse kernels, estimators and diagnosis."""
