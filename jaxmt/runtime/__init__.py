"""What every other package builds on: errors, files, caches, processes and devices."""
