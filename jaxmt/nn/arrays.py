from jaxmt.nn.speech_and_images import PatchEmbedder as PatchEmbedder  # moved  # noqa
from jaxmt.nn.speech_and_images import PyramidalEncoder as PyramidalEncoder  # moved
from jaxmt.nn.speech_and_images import GridEncoder as GridEncoder  # moved
