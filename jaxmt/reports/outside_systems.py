"""Other systems' translations as rows of a table, beside a sweep's rows or on their own.

Beside a sweep's rows, a system is scored like one of them, which is called its template here: on
the same references, with the same tokenizer and the same metrics.
"""

import collections
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmt.config.merging import Flat, merge
from jaxmt.config.schema import FURTHER_SCORES, Config
from jaxmt.data.checks import find_misalignment
from jaxmt.data.splits import SplitRecord
from jaxmt.metrics import translation
from jaxmt.metrics.metric import ranking_statistics, values_of
from jaxmt.metrics.preparation import prepare, read_with_references
from jaxmt.metrics.sentence_bleu import bleu_counts
from jaxmt.metrics.word_frequency import word_scores
from jaxmt.reports.checked_rows import FinishedSeed, Results, RowResults, outside_row
from jaxmt.reports.sentences import scored_text
from jaxmt.runtime.digests import digest_json
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind
from jaxmt.store.results import (
    Evaluation,
    ScoredSentences,
    ScoredText,
    SplitScores,
    Status,
    TrialResult,
)
from jaxmt.store.sweep_folder import Choices, Plan, SweepFolder, check_row_name
from jaxmt.store.systems import System, SystemScores, check_name_is_free
from jaxmt.tasks import scoring, traits
from jaxmt.tasks.opened import PluginFiles
from jaxmt.tasks.splits import load_held_out_again, normalized_targets
from jaxmt.text import conventions, inputs, pretokenize, scripts
from jaxmt.text.lines import Text, checksum, read_parallel

_SPLIT_AT_SPACES = "none", "13a", "intl"  # These tokenizers of BLEU find no words in Chinese.

log = logging.getLogger(__name__)


# Systems beside a sweep's rows.


def with_remembered_systems(results: Results, folder: SweepFolder, plugin: PluginFiles) -> Results:
    """Return a sweep's results with a row for each outside system that the sweep has stored for the
    rows' test set.

    A system is scored again only if the rows' scoring has changed, and the new scores are then
    saved in `folder`. One that cannot be scored now is left out with a warning.
    """
    systems, rows = folder.systems(), list(results.rows)
    templates = _templates(results, plugin) if systems else []
    for system in systems:
        if template := next(
            (x for x in templates if x.sources_sha256 == system.sources_sha256), None
        ):
            try:
                scored = template.scored(system)
            except InputError as error:
                log.warning("The system %s is left out of the report: %s", system.name, error)
                continue
            if scored is not system:
                folder.keep_scores_of(scored)
            rows.append(template.row_of(scored))
    return dataclasses.replace(results, rows=rows)


def with_new_systems(results: Results, paths: Mapping[str, Path], plugin: PluginFiles) -> Results:
    """Return the results with a row for each file of translations, which `paths` has by name.

    A file takes the place of a system of that name. Refuse a name that a trained row has.
    """
    rows, systems = {row.name: row for row in results.rows}, []
    template = _main_template(results, plugin)
    trained = [x for row in results.rows if not row.is_outside for x in (row.name, row.row.group)]
    for name, path in paths.items():
        check_row_name(name)
        check_name_is_free(name, [*trained, *results.plan.defined], "a row")
        check_name_is_free(name, rows.keys() - {name}, "an outside system")
        lines = template.read_translations(path)
        try:
            systems.append(template.scored(System(name, template.sources_sha256, lines)))
        except InputError as error:
            raise InputError(f"{path} cannot be scored like the rows: {error}") from None
        rows[name] = template.row_of(systems[-1])
    return dataclasses.replace(results, rows=list(rows.values()), new_systems=systems)


def sources_to_translate(results: Results, plugin: PluginFiles) -> list[str]:
    """Return the lines that a new system must translate, as the corpus has them."""
    return _main_template(results, plugin).raw_sources()


def _templates(results: Results, plugin: PluginFiles) -> list["_Template"]:
    """Return one trained seed for each distinct test set and way of scoring it, so that outside
    systems can be scored alike. The way that most rows share comes first. Rows from a file of
    results have no text, and do not count."""
    alike = collections.defaultdict(list)
    for row in results.rows:
        seed = next((seed for seed in row.finished if seed.run), None)
        if seed and (test := seed.result.test) and test.bleu is not None:
            template = _Template(row.row.config, seed, test, results.evaluation, plugin)
            alike[tuple(test.data.sha256), test.signature].append(template)
    return [rows[0] for rows in sorted(alike.values(), key=len, reverse=True)]


def _main_template(results: Results, plugin: PluginFiles) -> "_Template":
    """Return the trained seed whose test set and way of scoring a new outside system gets. If there
    is none, refuse and say why."""
    if templates := _templates(results, plugin):
        return templates[0]
    seeds = [seed for row in results.rows if not row.is_outside for seed in row.finished]
    if not seeds:
        reason = "no trial has finished yet"
    elif not any(seed.run for seed in seeds):
        reason = "a file of results holds no sentences; give the sweep's folder"
    elif not any(seed.result.test for seed in seeds):
        reason = "the rows have no test set; `jaxmt sweep evaluate --test` gives them one"
    else:
        reason = "these rows' models do not translate"
    raise InputError(f"another system needs a test set that the rows have translated, and {reason}")


@dataclasses.dataclass(frozen=True)
class _Template:
    """A finished seed of a trained row, whose scoring is applied to other systems' lines."""

    settings: Flat
    seed: FinishedSeed
    test: SplitScores
    evaluation: str
    plugin: PluginFiles

    @property
    def sources_sha256(self) -> str:
        """The digest of the test set's source sentences."""
        return self.test.data.sha256[0]

    @functools.cached_property
    def _config(self) -> Config:
        return merge(self.settings, {"plugin": self.plugin or ""})

    @functools.cached_property
    def _text(self) -> ScoredText:
        """The test set's sources and references, in the form in which this seed was scored on
        them."""
        return scored_text(self.seed, "test", self.evaluation)

    @property
    def _further_scores(self) -> list[str]:
        """The names of the further scores of sacreBLEU's, such as TER, that this seed has."""
        return [name for name in FURTHER_SCORES if self.test.figure(name) is not None]

    @property
    def _scoring_digest(self) -> str:
        """A value that changes with anything that would change a system's scores."""
        keys = "decode.metric", "data.tokenize", "data.split_hyphens", "data.target"
        code = self.seed.manifest.parts | self.seed.result.parts
        method = [self.test.signature, self._further_scores, code.get(self.settings[keys[0]])]
        return digest_json([self.test.data.sha256, method, [self.settings[key] for key in keys]])

    def raw_sources(self) -> list[str]:
        """Return the test sources. The corpus is read if the run has them only tokenised."""
        sources = self._text.sources
        if checksum(sources) == self.sources_sha256 or traits.sources_are_files(self._config):
            return sources
        assert self.seed.run
        split = load_held_out_again(self._config, self.seed.run).get("test")
        if not split or split.identity().sha256[0] != self.sources_sha256:
            raise InputError(
                f"the runs hold {self.test.data.name} only tokenised; use its own file"
            )
        return (split.untouched or split).sources

    def read_translations(self, path: Path) -> list[str]:
        """Return a file's lines. Refuse it unless it has one for each line of the test set."""
        data = self.test.data
        test_set = Text(f"the test set {data.name}", ["a sentence"] * data.lines)
        return _with_text(read_parallel([inputs.hypotheses(path), test_set])[0], path)

    def row_of(self, system: System) -> RowResults:
        """Return the table's row for an outside system, which must already be scored like this
        seed."""
        scores = system.scores[self._scoring_digest]
        result = TrialResult.from_json(scores.result)
        return outside_row(system.name, self.settings, result, {"test": scores.sentences})

    def scored(self, system: System) -> System:
        """Return the outside system with the scores that it gets when it is scored like this seed.
        If it has them already, the same object is returned."""
        if self._scoring_digest in system.scores:
            return system
        scores = system.scores | {self._scoring_digest: self._score(system.lines)}
        return dataclasses.replace(system, scores=scores)

    def _score(self, given: list[str]) -> SystemScores:
        """Score an outside system's `given` translations by every test score that this seed has,
        except those that need a model, such as perplexity."""
        run, config, references = self.seed.run, self._config, self._text.references
        if not (run and (stored := run.scored_sentences("test", self.evaluation))):
            raise InputError("the runs have not stored their test sentences")
        lines, changes = self._as_compared(given)
        tokenize = self.test.bleu_tokenize or translation.choose_tokenizer(
            config.decode.bleu_tokenize, config.data.target_lang, references[0]
        )
        lacks_spaces = scripts.unspaced_script(lines) and not scripts.unspaced_script(references[0])
        if lacks_spaces and tokenize in _SPLIT_AT_SPACES:
            raise InputError(
                "it has no spaces between words, but the references were split into words, so it "
                "would lose unfairly; apply the corpus's word segmenter to it"
            )
        scores = _text_scores(self.test.data, lines, references, tokenize, self._further_scores)
        if self.test.signature == translation.TOKENISED:
            keys = (key for key in scores.to_json() if key.endswith("signature"))
            tokenised = dict.fromkeys(keys, translation.TOKENISED)
            scores = SplitScores.from_json(scores.to_json() | tokenised)

        # Single words and decode.metric are scored on text as the model writes it.
        outputs = self._tokenized(lines)
        by_word = word_scores(outputs, stored.references, run.word_counts() or {})
        scores = dataclasses.replace(scores, unit=self.test.unit, **by_word)
        statistics = {}
        if config.decode.metric != "bleu":
            by_name = scoring.run_scores(config, outputs, stored.references, stored.sources)
            scores = dataclasses.replace(scores, scores=values_of(by_name))
            statistics = ranking_statistics(by_name)

        warnings = _shift_warnings(lines, references[0])
        if changes:
            message = f"Its text was {' and '.join(changes)}, to be scored as the trained rows are."
            warnings.append(Notice(NoticeKind.REWRITTEN, message))
        evaluation = Evaluation(
            splits={"test": scores}, lower_is_better=self.seed.result.evaluation.lower_is_better
        )
        sentences = dataclasses.replace(
            stored,
            hypotheses=lines,
            bleu_counts=bleu_counts(lines, references, tokenize),
            example=None,
            statistics=statistics,
            as_scored=self._text,
        )
        result = TrialResult(status=Status.DONE, evaluation=evaluation, warnings=warnings)
        return SystemScores(result.to_json(), sentences)

    def _as_compared(self, given: list[str]) -> conventions.Rewritten:
        """Rewrite an outside system's `given` lines to have the tokenisation and letter case in
        which this seed's translations were scored. Return them with a list of what was changed."""
        data, changes = self._config.data, []
        if data.target != "text":
            return conventions.Rewritten(normalized_targets(self._config, given, "its text"), [])
        lines, compares_tokens = given, self.test.signature == translation.TOKENISED
        if compares_tokens and (lines := self._tokenized(given)) != given:
            changes.append("tokenised by Moses's rules")
        lines, further = conventions.written_like(self._text.references[0], lines, data.target_lang)
        detokenizes = traits.uses_moses(self._config, traits.TARGET) and not compares_tokens
        if detokenizes and conventions.is_tokenized(lines):
            lines = [pretokenize.moses_detokenize(line, data.target_lang) for line in lines]
            further.append("detokenised")
        return conventions.Rewritten(lines, changes + further)

    def _tokenized(self, lines: list[str]) -> list[str]:
        """Return the lines tokenised as the row's targets are, unless they are so already."""
        data = self._config.data
        if not traits.uses_moses(self._config, traits.TARGET) or conventions.is_tokenized(lines):
            return lines
        return pretokenize.moses_tokenize(lines, data.target_lang, data.split_hyphens, compose=True)


# Systems on their own.


def results_of_files(
    paths: Mapping[str, Path],
    reference_paths: Sequence[Path],
    source_path: Path | None = None,
    *,
    references_per_line: int | None = None,
    language: str = "",
    tokenize: str = "auto",
) -> Results:
    """Return a row for each file of translations, which `paths` has by name, without any sweep.

    The options are those of `jaxmt evaluate`. No text is rewritten to suit the references, so each
    row has the score that its file has by itself.
    """
    first, *others = paths.values()
    first_lines, references = read_with_references(
        inputs.hypotheses(first), reference_paths, references_per_line
    )
    test_set = Text(str(reference_paths[0]), ["a sentence"] * len(first_lines))
    texts = [first_lines, *(read_parallel([inputs.hypotheses(x), test_set])[0] for x in others)]
    sources = [""] * len(first_lines)
    if source_path:
        sources = read_parallel([inputs.sources(source_path), test_set])[0]

    text = prepare(_with_text(first_lines, first), references)
    asked = tokenize, language, text.script_sample
    warnings, tokenize = translation.scoring_notices(*asked), translation.choose_tokenizer(*asked)
    name, checksums = reference_paths[0].name, list(map(checksum, [sources, *references]))
    data = SplitRecord(name, synthetic=False, lines=len(first_lines), sha256=checksums)
    settings = merge({"decode.bleu_tokenize": tokenize, "data.target_lang": language or "de"}).flat
    rows = []
    for (system, path), lines in zip(paths.items(), texts, strict=True):
        scores = _text_scores(data, _with_text(lines, path), references, tokenize)
        evaluation = Evaluation(splits={"test": scores})
        notices = warnings + _shift_warnings(lines, text.targets)
        result = TrialResult(status=Status.DONE, evaluation=evaluation, warnings=notices)
        counts = bleu_counts(lines, references, tokenize)
        sentences = ScoredSentences(
            sources, text.targets, lines, counts, None, as_scored=ScoredText(sources, references)
        )
        rows.append(outside_row(system, settings, result, {"test": sentences}))
    return Results(Plan("systems", "", "", rows=[]), rows, "", Choices())


def _shift_warnings(lines: Sequence[str], references: Sequence[str]) -> list[Notice]:
    """Return a warning if the lines' lengths fit their neighbours' references far better than their
    own, and otherwise an empty list."""
    lengths = (np.array([len(line) for line in text]) for text in (lines, references))
    found = find_misalignment("test set", *lengths)
    message = "Its lines look shifted against the references. Look for a lost or an added line."
    return [Notice(NoticeKind.MISALIGNED, message)] if found and found.is_clear else []


def _with_text(lines: list[str], path: Path) -> list[str]:
    """Return a file's lines, and refuse them if all are blank."""
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} has no text")
    return lines


def _text_scores(
    data: SplitRecord,
    lines: Sequence[str],
    references: Sequence[Sequence[str]],
    tokenize: str,
    further: Sequence[str] = (),
) -> SplitScores:
    """Return BLEU, chrF and any `further` scores of sacreBLEU's, each with its signature."""
    scores = translation.translation_scores(lines, references, tokenize, further)
    return SplitScores.from_json({"data": data, **scores})
