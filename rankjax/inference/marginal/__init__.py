"""Sampling a posterior of few parameters whose density is an integral: by importance sampling, or else by NUTS."""
