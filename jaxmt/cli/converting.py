"""`wordnet`."""

from argparse import Namespace

from jaxmt.cli.streams import writing
from jaxmt.text.wordnet import is_a_links


def wordnet(arguments: Namespace) -> int:
    with writing(arguments.output) as output:
        links = is_a_links(arguments.folder)
        output.write("".join(f"{parent}\t{child}\n" for parent, child in links).encode())
    return 0
