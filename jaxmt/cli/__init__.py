"""The command line. `main.py` lists the commands, and each is written beside its flags."""
