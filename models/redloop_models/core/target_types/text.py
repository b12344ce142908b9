"""A vision-language model's text, mapped to the user's classes. Its log-probabilities are the scores, if it gives any.

A row's details are how the text was read, the tokens in and out, and the text's start as code points.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, field_validator

from redloop_models.core.outputs import OutputSpace
from redloop_models.core.target_types.target_type import ParsedType, UnclearAnswer, as_object, details_of

_LONGEST, _KEPT = 4000, 200  # characters that are read, and that are stored
_UNSURE = np.log(0.01)  # a rival's score where the log-probabilities do not show the answer's word
_THOUGHTS = re.compile(r"<(think|thinking)>.*?(</\1>|$)", re.DOTALL)
_ANSWER_KEY = re.compile("answer|label|class|category|prediction|result|verdict", re.IGNORECASE)
_REFUSAL = re.compile(r"\b(sorry|i (cannot|cant|can not|wont|am unable|am not able)|im (unable|not able)|as an ai)\b")
_NEGATION = re.compile(
    r"\b(not|no|non|never|neither|nor|without|cannot|(is|are|was|do|does|did|ca|could|would)nt|unlikely|hardly"
    r"|rather than|instead of)\b"
)
_CLAUSE_END = re.compile(r"[.,;:!?\n]|\bbut\b")


class TextOptions(BaseModel):
    synonyms: list[Annotated[str, Field(max_length=1000, pattern=r"^[^=\x00-\x1f]+=[^\x00-\x1f]+$")]] = Field(
        [],
        max_length=1000,
        description="Other words for a class in an answer's text, as cat=kitten,feline",
        json_schema_extra={"x-flag": "synonym"},
    )
    answer_pattern: str | None = Field(
        None, max_length=500, description="A regular expression. Only its last match, or that one's group, is read"
    )

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return pattern


class Outcome(IntEnum):
    ONE = 0
    NONE = 1
    SEVERAL = 2
    NEGATED = 3
    REFUSED = 4
    ONE_AFTER_WORDS = 5  # those words may have settled the answer, unseen by its log-probabilities


_WORDS = {
    Outcome.NONE: "named no class",
    Outcome.SEVERAL: "named several classes",
    Outcome.NEGATED: "negated a class",
    Outcome.REFUSED: "refused",
}


class Message(NamedTuple):
    text: str | None  # None for a refusal
    tokens: list[dict[str, Any]] = []  # noqa: RUF012
    usage: tuple[Any, Any] = (0, 0)


class Text(ParsedType):
    name = "text"
    meaning = "text, which is mapped to the classes"

    def recognises(self, answer: Any) -> bool:
        return isinstance(answer, dict) and _message(answer) is not None

    def first_space(self, declared: OutputSpace | None) -> OutputSpace:
        if declared is None or not declared.names:
            raise UnclearAnswer(
                "the answers are free text, and two wordings of one would count as two classes. "
                "Name the classes with --class-names"
            )
        return declared.changed(kind="labels", target_type=self.name)

    def read(self, answer: Any, options: TextOptions, space: OutputSpace) -> tuple[np.ndarray, OutputSpace]:
        while _message(answer) is None and isinstance(answer, dict | list) and len(answer) == 1:
            (answer,) = answer.values() if isinstance(answer, dict) else answer  # such as [{"generated_text": "cat"}]
        if (message := _message(answer)) is None:
            raise ValueError("the reply has no text; set output_name to its path")
        if space.reading is None and message.tokens:  # the first reply
            space = space.changed(kind="probabilities", certainty=1)
        outcome, chosen = read_text(message.text, space.names, options)
        scores = np.zeros(space.classes)  # a tie, which is neither right nor another class
        if chosen is not None and space.kind == "labels":
            scores[chosen] = 1
        elif chosen is not None:
            spellings = _spellings(space.names, tuple(options.synonyms))
            scores, before = _log_probabilities(message.tokens, chosen, spellings)
            outcome = Outcome.ONE_AFTER_WORDS if _ANSWER_KEY.sub("", before).removeprefix("json") else outcome
        elif space.kind != "labels":
            scores -= np.log(space.classes)
        usage = [each if type(each) is int and 0 <= each < 10**7 else 0 for each in message.usage]
        shown = "".join(each if each.isprintable() else " " for each in (message.text or "").strip()[:_KEPT])
        return np.array([*scores, outcome, *usage, *map(ord, shown)]), space

    def describe(self, row: np.ndarray, space: OutputSpace) -> str:
        outcome, _, _, *characters = details_of(row, space).astype(int).tolist()
        reading = _WORDS.get(Outcome(outcome)) or space.names[int(row[: space.classes].argmax())]
        return f'{reading}: "{"".join(map(chr, characters))}"'

    def hides_slope(self, row: np.ndarray, space: OutputSpace) -> bool:
        return bool(details_of(row, space)[0] == Outcome.ONE_AFTER_WORDS)

    def summarise(self, rows: Sequence[np.ndarray], space: OutputSpace) -> list[str]:
        details = np.array([details_of(row, space)[:3] for row in rows], np.int64).reshape(-1, 3)
        counts, sentences = Counter(details[:, 0].tolist()), []
        if apart := [f"{counts[outcome]:,} {words}" for outcome, words in _WORDS.items() if counts[outcome]]:
            sentences.append(f"Of {len(rows):,} answers, {', '.join(apart)}. These count as neither right nor fooled.")
        if late := counts[Outcome.ONE_AFTER_WORDS]:
            sentences.append(
                f"In {late:,} of {len(rows):,} answers, other words came before the class. The log-probabilities of "
                "those cannot show that the model is robust, so ask for one word."
            )
        if (tokens := details[:, 1:].sum(axis=0)).any():
            sentences.append(f"The answers cost {tokens[0]:,} prompt tokens and {tokens[1]:,} completion tokens.")
        return sentences


def read_text(text: str | None, names: Sequence[str], options: TextOptions) -> tuple[Outcome, int | None]:
    """Return how the text reads, and the class if it names just one."""
    if text is None:
        return Outcome.REFUSED, None
    text = _THOUGHTS.sub("", text)[:_LONGEST]
    if options.answer_pattern:
        found = [*re.finditer(options.answer_pattern, text, re.IGNORECASE | re.MULTILINE)]
        text = (found[-1][min(found[-1].re.groups, 1)] or "") if found else ""
    text = _plain(_outside_json(text))
    spellings = _spellings(tuple(names), tuple(options.synonyms))
    matches = [*_any_of(tuple(spellings)).finditer(text)]
    rest = _any_of(tuple(spellings)).sub(lambda match: "#" * len(match[0]), text)  # a class may be called "no"
    named = {spellings[match[1]] for match in matches}
    if _REFUSAL.search(rest):
        return Outcome.REFUSED, None
    if any(_NEGATION.search(_CLAUSE_END.split(rest[: match.start()])[-1]) for match in matches):
        return Outcome.NEGATED, None
    return (Outcome.ONE, named.pop()) if len(named) == 1 else (Outcome.SEVERAL if named else Outcome.NONE, None)


def _message(answer: Any) -> Message | None:
    """From a bare text, or a reply in the shape of OpenAI, Anthropic, Gemini or Ollama."""
    match answer:
        case str():
            return Message(answer)
        case {"choices": [{"message": {**message}, **choice}, *_]}:
            content, usage = message.get("content"), as_object(answer.get("usage"))
            refused = content is None or message.get("refusal") or choice.get("finish_reason") == "content_filter"
            tokens = as_object(choice.get("logprobs")).get("content")
            return Message(
                None if refused else _joined(content),
                [as_object(each) for each in tokens] if isinstance(tokens, list) else [],
                (usage.get("prompt_tokens"), usage.get("completion_tokens")),
            )
        case {"role": "assistant", "content": list(parts)}:
            usage = as_object(answer.get("usage"))
            text = None if answer.get("stop_reason") == "refusal" else _joined(parts)
            return Message(text, usage=(usage.get("input_tokens"), usage.get("output_tokens")))
        case {"candidates": [{"content": {"parts": list(parts)}}, *_]}:
            usage = as_object(answer.get("usageMetadata"))
            return Message(_joined(parts), usage=(usage.get("promptTokenCount"), usage.get("candidatesTokenCount")))
        case {"message": {"role": "assistant", "content": str(text)}}:
            return Message(text, usage=(answer.get("prompt_eval_count"), answer.get("eval_count")))
    return None


def _joined(content: Any) -> str:
    parts = [as_object(each).get("text") for each in content] if isinstance(content, list) else [content]
    return " ".join(part for part in parts if isinstance(part, str))


def _outside_json(text: str) -> str:
    """For an answer in JSON: its answer's field, or else its texts and the keys that are true."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(text[text.index("{") : text.rindex("}") + 1])
        chosen = {key: value for key, value in fields.items() if _ANSWER_KEY.search(key)} or fields
        return ". ".join(_said(chosen))
    return text


def _said(fields: dict[str, Any]) -> Iterator[str]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _said(value)
        elif isinstance(value, bool):
            yield json.dumps(value) if _ANSWER_KEY.search(key) else key * value
        elif isinstance(value, str | list) or _ANSWER_KEY.search(key):
            yield str(value)


def _plain(text: str) -> str:
    """In lower case, with only the punctuation that ends a clause."""
    letters = re.sub(r"(?<=\w)['\u2019](?=\w)", "", unicodedata.normalize("NFKC", text).casefold())
    return re.sub(r"([^\w.,;:!?\n]|_)+", " ", letters).strip()


@lru_cache(maxsize=16)
def _spellings(names: tuple[str, ...], synonyms: tuple[str, ...]) -> dict[str, int]:
    spellings = {_plain(name): column for column, name in reversed([*enumerate(names)])}
    for line in synonyms:
        name, _, others = line.partition("=")
        if _plain(name) not in spellings:
            raise UnclearAnswer(f"a synonym is given for {name!r}, which is not one of class_names")
        spellings = dict.fromkeys(map(_plain, others.split(",")), spellings[_plain(name)]) | spellings
    return {spelling: column for spelling, column in spellings.items() if spelling}


@lru_cache(maxsize=16)
def _any_of(spellings: tuple[str, ...]) -> re.Pattern[str]:
    """The longest goes first, so "hot dog" is no dog. Scripts without spaces need none around a word."""
    choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"
    letter = r"[^\W\u2e80-\U0010ffff]"
    return re.compile(rf"(?<!{letter})({choices})(?:(?<=\w\w\w)e?s)?(?!{letter})")


def _log_probabilities(tokens: list[dict[str, Any]], chosen: int, spellings: dict[str, int]) -> tuple[np.ndarray, str]:
    """Return the classes' scores at the token where the answer's word begins, and the letters before that token.

    Each class gets its likeliest alternative there. The class that the text names always comes first.
    """
    words = {_letters(spelling): column for spelling, column in spellings.items()}
    scores, texts = np.full(max(words.values()) + 1, np.nan), [_letters(str(each.get("token"))) for each in tokens]
    own = tuple(word for word, column in words.items() if column == chosen)
    start = next((at for at, text in enumerate(texts) if text and "".join(texts[at : at + 20]).startswith(own)), None)
    options = [] if start is None else [tokens[start], *map(as_object, tokens[start].get("top_logprobs") or [])]
    known = [(_letters(str(each.get("token"))), each.get("logprob")) for each in options]
    listed = [(text, max(value, -30)) for text, value in known if isinstance(value, int | float) and value <= 0]
    for text, value in listed:
        columns = {column for word, column in words.items() if text and (word.startswith(text) or text == f"{word}s")}
        for column in columns & {chosen} or columns:
            scores[column] = np.fmax(scores[column], value)
    scores[chosen] = np.nan_to_num(scores[chosen], nan=-0.01)
    # A class that is not listed is less likely than all that are, and than what they leave over.
    rest = np.log(max(-np.expm1(scores[chosen]), 1e-13))
    scores = np.where(np.isnan(scores), min([rest, *(value for _, value in listed)]) if listed else _UNSURE, scores)
    scores = np.where(np.arange(len(scores)) == chosen, scores, np.minimum(scores, scores[chosen] - 0.01))
    return scores, "".join(texts[:start])


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.replace("\u0120", "").casefold())
