"""A copy of a run or sweep that outlasts its machine. docs/mirrors.md gives the format.

- `sync` keeps a mirror up to date while a command runs. Start reading there.
- `transfer` compares a folder with its mirror, restores it and uploads it.
- `local` takes consistent snapshots of a folder in which training goes on.
- `remote` reads and writes the mirror's objects and its index.
"""
