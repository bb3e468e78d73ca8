"""Pure JAX mathematics."""
