"""The Gibbs sampler of the Thurstonian models. It knows the terms only by their interface, which is in `parts`."""
