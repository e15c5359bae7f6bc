"""The programs that jaxmt is compared with. Each gets the same sentences, vocabularies, model and
optimiser as jaxmt."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmark.processes import Command, TimedCommand, in_new_process, run
from experiments.benchmark.torch_weights import lstm_layer
from experiments.benchmark.workload import Workload
from jaxmt.store.run_folder import RunFolder

# OpenNMT-py's batch size for translating. Of 32, 64, 128, 256 and 512, it is fastest on one core.
TRANSLATION_BATCH = 256

_LOAD_WEIGHTS = """
import sys, numpy, torch
checkpoint, given = torch.load(sys.argv[1]), numpy.load(sys.argv[2])
for part in "model", "generator":
    checkpoint[part] = {key: torch.tensor(given[key]) for key in checkpoint[part]}
checkpoint["optim"] = None
torch.save(checkpoint, sys.argv[1])
"""


class PyTorch:
    """Makes the commands for pytorch_model.py, which is the peer when OpenNMT-py is not installed.
    It trains, but does not translate."""

    name = "PyTorch"

    def __init__(self, workload: Workload, python: Path, gpu: bool) -> None:
        self._workload, self._python, self._gpu = workload, python, gpu

    def train(self, steps: int, seed: int, folder: Path, threads: int = 0) -> Command:
        """Return the command that trains for `steps` updates and saves the model in `folder`."""
        workload = self._workload
        source, target = workload.tokenizers
        job = {
            "config": workload.config.to_dict(),
            "words": [len(source), len(target)],
            "pairs": [(source.ids(words), target.ids(other)) for words, other in workload.pairs],
            "device": "cuda" if self._gpu else "cpu",
            "steps": steps,
            "seed": seed,
            "report_every": workload.updates,
            "save": str(folder / "model.pt"),
        }
        script = Path(__file__).with_name("pytorch_model.py")
        line = [self._python, "-I", script, workload.write("job.json", json.dumps(job))]
        return Command(line, {"OMP_NUM_THREADS": str(threads)} if threads else {})

    def training(self, steps: int = 0) -> TimedCommand:
        """Return the training command that is timed in turns."""
        workload = self._workload
        command = self.train(steps or workload.steps, workload.config.seed, workload.new_folder())
        return TimedCommand(command, r"^(\d+) tokens, loss (\S+)", lambda line: int(line[1]))


class OpenNMT:
    """Makes the commands for OpenNMT-py 3.5.1, which is installed in a virtual environment of its
    own."""

    name = "OpenNMT-py"

    def __init__(self, workload: Workload, environment: Path, gpu: bool) -> None:
        self._workload, self._python, self._gpu = workload, environment / "bin" / "python", gpu

    def with_workload(self, workload: Workload) -> "OpenNMT":
        return OpenNMT(workload, self._python.parents[1], self._gpu)

    def _command(self, *arguments: Any, threads: int = 0) -> Command:
        environment = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        environment |= {"OMP_NUM_THREADS": str(threads)} if threads else {}
        return Command([self._python, *arguments], environment)

    @functools.cached_property
    def _options(self) -> dict[str, Any]:
        """OpenNMT-py's training options. One bucket holds the whole corpus, which gives it batches
        with the least padding."""
        workload = self._workload
        model, train = workload.config.model, workload.config.train
        texts = [str(workload.write("text", workload.text(side))) for side in (0, 1)]
        vocabularies = [
            str(workload.write("vocab", "".join(f"{word}\t1\n" for word in tokenizer.words)))
            for tokenizer in workload.tokenizers
        ]
        parts: dict[str, Any] = {"encoder_type": "rnn", "decoder_type": "rnn", "rnn_type": "LSTM"}
        parts |= {"global_attention": "general", "input_feed": 1}
        if model.decoder == "transformer":
            parts = {
                **dict.fromkeys(("encoder_type", "decoder_type"), "transformer"),
                "heads": model.transformer.heads,
                "transformer_ff": model.transformer.feedforward_size or 4 * model.hidden_size,
                "position_encoding": True,
                "attention_dropout": [0.0],
                "self_attn_type": "scaled-dot",
                "param_init": 0,
                "param_init_glorot": True,
            }
        return {
            **parts,
            "data": {"corpus_1": {"path_src": texts[0], "path_tgt": texts[1]}},
            "src_vocab": vocabularies[0],
            "tgt_vocab": vocabularies[1],
            "src_vocab_size": len(workload.tokenizers[0]),
            "tgt_vocab_size": len(workload.tokenizers[1]),
            "vocab_size_multiple": 1,
            "layers": model.num_layers,
            "hidden_size": model.hidden_size,
            "word_vec_size": model.embed_size,
            "dropout": [model.dropout],
            "optim": train.optimizer,
            "learning_rate": train.learning_rate,
            "max_grad_norm": train.clip_norm,
            "normalization": "tokens",
            "batch_type": "sents",
            "batch_size": train.batch_size,
            "bucket_size": len(workload.pairs),
            "num_workers": 2 * self._gpu,
            "report_every": workload.updates,
            "gpu_ranks": [0] * self._gpu,
        }

    def train(self, steps: int, seed: int, folder: Path, threads: int = 0) -> Command:
        """Return the command that trains for `steps` updates and saves the model in `folder`."""
        options = self._options | {"train_steps": steps, "seed": seed}
        options |= {"save_model": f"{folder}/model", "save_checkpoint_steps": steps}
        path = self._workload.write("options.yaml", json.dumps(options))
        return self._command("-m", "onmt.bin.train", "-config", path, threads=threads)

    def training(self) -> TimedCommand:
        """Return the training command that is timed in turns."""
        workload = self._workload
        return TimedCommand(
            self.train(workload.steps, workload.config.seed, workload.new_folder()),
            r"bsz: *\d+/ *(\d+)/",  # the mean source and target tokens of a batch
            lambda line: int(line[1]) * workload.updates,
        )

    def checkpoint_from(self, trained: Path) -> Path:
        """Write an OpenNMT-py checkpoint that has the weights of the jaxmt run `trained`, and
        return its path. Both programs then translate with the same model."""
        folder = self._workload.new_folder()
        run(self.train(1, 1, folder))
        in_new_process(_export_weights, trained, folder / "weights.npz")
        run(self._command("-c", _LOAD_WEIGHTS, folder / "model_step_1.pt", folder / "weights.npz"))
        return folder / "model_step_1.pt"

    def translate(self, checkpoint: Path, source: Path, output: Path, threads: int = 0) -> Command:
        decode = self._workload.config.decode
        options = {
            "model": checkpoint,
            "src": source,
            "output": output,
            "beam_size": decode.beam_size,
            "length_penalty": "wu",
            "alpha": decode.length_penalty,
            "max_length_ratio": decode.max_length_ratio,
            "batch_size": TRANSLATION_BATCH,
            "gpu": 0 if self._gpu else -1,
        }
        flags = (f"--{key}={value}" for key, value in options.items())
        return self._command("-m", "onmt.bin.translate", *flags, threads=threads)


def _export_weights(trained: Path, path: Path) -> None:
    """Save a run's best weights as an .npz file, with OpenNMT-py's names and layout."""
    import jax

    from jaxmt.tasks.translation.loading import RestoredRuns

    loaded = RestoredRuns([RunFolder(trained)], "best")
    engine, weights = loaded.engine, jax.device_get(loaded.weights)
    decoder, output = weights["decoder"], weights["output"]["project"]
    factor = engine.network.model(weights).decoder.attention.score.factor

    def reorder_words(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[[1, 0]], rows[2:]])  # OpenNMT-py has <unk> first

    table = "embeddings.make_embedding.emb_luts.0.weight"
    arrays = {
        f"encoder.{table}": reorder_words(weights["source_embedder"]["embedding"]),
        f"decoder.{table}": reorder_words(weights["target_embedder"]["embedding"]),
        "decoder.attn.linear_in.weight": factor
        * decoder["attention"]["score"]["project"]["kernel"],
        "decoder.attn.linear_out.weight": decoder["combine"]["kernel"].T,
        "weight": reorder_words(output["kernel"].T),
        "bias": reorder_words(output["bias"]),
    }
    for depth, layer in decoder["layers"].items():
        feed_kernels = [decoder["feed"]["kernel"]] * (depth == 0)
        arrays |= lstm_layer(f"decoder.rnn.layers.{depth}.{{}}", layer, *feed_kernels)
        arrays |= lstm_layer(f"encoder.rnn.{{}}_l{depth}", weights["encoder"]["layers"][depth][0])
    np.savez(path, allow_pickle=False, **arrays)
