"""Files to NumPy and back. Units and axis order are settled here and nowhere else."""
