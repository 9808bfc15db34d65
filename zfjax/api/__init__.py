"""The public function behind each command: read, compute, and write if given `out`."""
