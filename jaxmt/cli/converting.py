"""`arpa` and `wordnet`."""

from argparse import Namespace

from jaxmt.cli.streams import writing
from jaxmt.models.ngrams.arpa import lines
from jaxmt.runtime.errors import InputError
from jaxmt.store.run_folder import RunFolder
from jaxmt.tasks.task import task_of
from jaxmt.text.wordnet import is_a_links


def arpa(arguments: Namespace) -> int:
    run = RunFolder(arguments.run).members()[0]
    if (task := task_of(run.config())).is_neural:
        raise InputError(f"{run.path} is not a count-based model, so it has no n-grams")
    with writing(arguments.output) as output:
        model = task.read_weights(run, run.checkpoints.find("best"), None)
        text = lines(model, run.tokenizers()[1].names())
        output.writelines(f"{line}\n".encode() for line in text)
    return 0


def wordnet(arguments: Namespace) -> int:
    with writing(arguments.output) as output:
        links = is_a_links(arguments.folder)
        output.write("".join(f"{parent}\t{child}\n" for parent, child in links).encode())
    return 0
