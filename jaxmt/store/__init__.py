"""Run and sweep folders, the only stored state."""
