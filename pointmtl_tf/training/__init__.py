"""Training: the compiled step, and the resumable loop around it."""
