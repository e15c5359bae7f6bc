"""A copy of a run or sweep that outlasts its machine. docs/mirrors.md gives the format."""
