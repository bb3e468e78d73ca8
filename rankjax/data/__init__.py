"""Rankings on the host: validation, features, the comparison graph, and building their layouts."""
