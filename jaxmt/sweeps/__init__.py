"""From a config's rows and a grid to trials, and the processes that run them.

`sweep run` goes through these modules in this order:

- `run` is the command. It repeats rounds of scheduling and running until no work is left.
- `plan` and `grid` turn the config file and the command's options into the table's rows.
  `again` takes them from a stored sweep instead, and `request` gathers the files to keep copies of.
- `schedule` compares those rows with the folder, and returns the `trials` that have work left.
  `tune` adds each row's hyperparameter search, and `resources` refuses a row that is too large.
- `local` or `slurm` hands the trials to a `worker` process, which calls `perform` on each.

`status`, `overview`, `dry_run` and `edit` are the other commands on a sweep.
"""
