"""Reports of sweeps and views of runs. JAX loads only to run a model on new sentences."""
