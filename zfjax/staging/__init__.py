"""Hours post fertilisation from nuclei clouds or images."""
