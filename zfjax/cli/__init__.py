"""Parse, call, print. Nothing here imports JAX before a command runs."""
