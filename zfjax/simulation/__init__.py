"""The backward simulation and the synthetic data."""
