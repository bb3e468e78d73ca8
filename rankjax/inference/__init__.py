"""Drivers and diagnostics that know no model."""
