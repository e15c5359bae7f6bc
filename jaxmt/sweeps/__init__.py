"""From a grid to trials, and the processes that run them."""
