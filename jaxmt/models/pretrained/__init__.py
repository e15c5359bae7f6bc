"""Reading pretrained models from the Hugging Face format: T5, Marian and GPT-2.

`models.py` is the entry point. It calls the converter of a model's family, and `hub.py` finds the
files.
"""
