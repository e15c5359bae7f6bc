"""The benchmark's model in plain PyTorch: LSTMs with global general attention and input feeding.

peers.py runs this file as a script. It imports nothing from jaxmt, because torch may be installed
in another environment.
"""

import copy
import itertools
import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

PAD, BOS, EOS = 0, 2, 3


class Model(nn.Module):
    def __init__(self, options: dict[str, Any], source_words: int, target_words: int) -> None:
        super().__init__()
        embed, size, layers = (options[k] for k in ("embed_size", "hidden_size", "num_layers"))
        stack = {"num_layers": layers, "dropout": options["dropout"], "batch_first": True}
        self.source = nn.Embedding(source_words, embed)
        self.target = nn.Embedding(target_words, embed)
        self.encoder = nn.LSTM(embed, size, **stack)
        self.decoder = nn.LSTM(embed + size, size, **stack)
        self.keys = nn.Linear(size, size, bias=False)
        self.combine = nn.Linear(2 * size, size, bias=False)
        self.output = nn.Linear(size, target_words)
        self.drop = nn.Dropout(options["dropout"])
        self.factor = size**-0.5 if options["attention"]["scale"] else 1.0
        if options["init"] == "uniform":
            for parameter in self.parameters():
                nn.init.uniform_(parameter, -options["init_range"], options["init_range"])

    def forward(self, source: Tensor, lengths: list[int], target: Tensor) -> Tensor:
        """Return the summed loss. `source` is already reversed if the model reads it backwards, and
        `target` has both the start and the end token."""
        embedded = self.drop(self.source(source))
        packed, state = self.encoder(rnn.pack_padded_sequence(embedded, lengths, batch_first=True))
        memory, _ = rnn.pad_packed_sequence(packed, batch_first=True)
        keys = self.factor * self.keys(memory).transpose(1, 2)
        padding = (source == PAD)[:, None]
        outputs = [torch.zeros_like(memory[:, :1])]
        for word in self.target(target[:, :-1]).split(1, dim=1):
            hidden, state = self.decoder(self.drop(torch.cat([word, outputs[-1]], -1)), state)
            weights = (hidden @ keys).masked_fill(padding, -torch.inf).softmax(-1)
            outputs.append(self.combine(torch.cat([weights @ memory, hidden], -1)).tanh())
        logits = self.output(torch.cat(outputs[1:], 1)).flatten(0, 1).float()
        return nn.functional.cross_entropy(
            logits, target[:, 1:].flatten(), ignore_index=PAD, reduction="sum"
        )


def batches(pairs: list, size: int) -> Iterator[list]:
    """Yield batches without end. Pairs of similar length share a batch, to minimise padding, and
    each batch has its longest source first, as packed sequences need."""
    while True:
        random.shuffle(pairs)
        pairs.sort(key=lambda pair: (len(pair[1]), len(pair[0])))
        starts = range(0, len(pairs), size)
        for start in random.sample(starts, len(starts)):
            yield sorted(pairs[start : start + size], key=lambda pair: -len(pair[0]))


def main(job: dict[str, Any]) -> None:
    """Train as `job` says, and print a line after every `report_every` updates. `PyTorch.train` in
    peers.py writes the job."""
    random.seed(job["seed"])
    torch.manual_seed(job["seed"])
    torch.set_float32_matmul_precision("high")  # as JAX does by default on a GPU
    train, device = job["config"]["train"], job["device"]
    model = Model(job["config"]["model"], *job["words"]).to(device)
    # Autocast would run cuDNN's LSTM in float16, and convert its weights at every decoder step.
    # So bfloat16 is a second copy of the model, and the optimiser keeps float32 weights.
    weights = list(model.parameters())
    if train["precision"] == "bfloat16":
        model = copy.deepcopy(model).to(torch.bfloat16)
    copies = [
        pair for pair in zip(weights, model.parameters(), strict=True) if pair[0] is not pair[1]
    ]
    optimizer_class = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[train["optimizer"]]
    optimizer = optimizer_class(weights, train["learning_rate"], fused=True)
    direction = -1 if job["config"]["model"]["reverse_source"] else 1

    def padded(sentences: list[list[int]]) -> Tensor:
        columns = itertools.zip_longest(*sentences, fillvalue=PAD)
        return torch.tensor(list(columns)).T.contiguous().to(device, non_blocking=True)

    tokens = 0
    stream = itertools.islice(batches(job["pairs"], train["batch_size"]), job["steps"])
    for step, batch in enumerate(stream, 1):
        sources, targets = [s[::direction] for s, _ in batch], [[BOS, *t, EOS] for _, t in batch]
        count = sum(map(len, targets)) - len(targets)
        loss = model(padded(sources), list(map(len, sources)), padded(targets))
        model.zero_grad()
        (loss / (count if train["normalize"] == "tokens" else len(batch))).backward()
        for exact, rounded in copies:
            assert rounded.grad is not None
            exact.grad = rounded.grad.float()
        nn.utils.clip_grad_norm_(weights, train["clip_norm"])
        optimizer.step()
        for exact, rounded in copies:
            rounded.data.copy_(exact.data)
        tokens += count
        if step % job["report_every"] == 0:
            print(f"{tokens} tokens, loss {loss.item() / count:.3f}", flush=True)
            tokens = 0
    torch.save([model.state_dict(), optimizer.state_dict()], job["save"])


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
