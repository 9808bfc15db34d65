"""The two papers' experiments, as thin scripts."""
