"""The loops that make recurrent parts fast."""
