"""Reports of sweeps: from the trials' results to tables, findings and pages.

`reading` reads the sweeps, `building` turns that into the `Table` of `table`, and the other modules
show it. `report` ties them together. JAX is imported only to run a model on a new sentence.
"""
