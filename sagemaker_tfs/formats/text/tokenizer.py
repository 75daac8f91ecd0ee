"""A model's tokenizer.json, which travels to the workers as bytes and loads on first use.

tokenizers 1.0 has another API than the 0.x that transformers 4 needs, and people export and serve
in one environment. So this file uses the little that both share, and truncates by itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from sagemaker_tfs.errors import InvalidInput, install_hint

Text = tuple[str, ...]  # one text, or a pair
NEEDS_TOKENIZERS = f"reading text needs the tokenizers package, {install_hint('tokenizers')}"


class Encoding(NamedTuple):
    ids: list[int]
    type_ids: list[int]


@dataclass(frozen=True)
class Tokenizer:
    # A path would not do, since the file may change or go while its version is served.
    data: bytes = field(repr=False)

    @property
    def is_loaded(self) -> bool:
        return "_loaded" in vars(self)

    @cached_property
    def _loaded(self) -> Any:
        return load(self.data)

    def first_id(self, tokens: Sequence[str]) -> int | None:
        return next((i for i in map(self._loaded.token_to_id, tokens) if i is not None), None)

    def encode(self, texts: Sequence[Text], special_tokens: bool = True) -> list[Encoding]:
        tokenizer, items = self._loaded, [text if len(text) == 2 else text[0] for text in texts]
        try:
            found = tokenizer.encode_batch(items, add_special_tokens=special_tokens)
        except Exception as error:  # The library raises no narrower class.
            raise InvalidInput(f"the model's tokenizer cannot read this text: {error}") from None
        return [Encoding(encoding.ids, encoding.type_ids) for encoding in found]

    def truncate(self, text: Text, whole: Encoding, length: int, from_left: bool) -> Encoding:
        """Drop tokens of the texts themselves, by the library's strategy `longest_first`."""
        parts = [part.ids for part in self.encode([(one,) for one in text], special_tokens=False)]
        sizes = list(map(len, parts))
        special = len(whole.ids) - sum(sizes)
        if length < special + len(parts):
            raise InvalidInput(
                f"expected a max_length with room beside the {special} special tokens, got {length}"
            )
        ids, type_ids, start = list(whole.ids), list(whole.type_ids), 0
        for part, kept in zip(parts, _shares(sizes, length - special), strict=True):
            places = range(start, start + special + 1)
            start = next((n for n in places if ids[n : n + len(part)] == part), -1)
            if start < 0:
                raise InvalidInput("the model's tokenizer joins texts in a way that cannot be cut")
            first = start if from_left else start + kept
            dropped = slice(first, first + len(part) - kept)
            del ids[dropped], type_ids[dropped]
            start += kept
        return Encoding(ids, type_ids)


def load(data: bytes) -> Any:
    """The file's own padding and truncation are left over from training, so both are turned off."""
    try:
        import tokenizers
    except ImportError:
        raise InvalidInput(NEEDS_TOKENIZERS) from None
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(data.decode("utf-8-sig"))
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
        tokenizer.no_padding()
        tokenizer.no_truncation()
    except Exception as error:
        raise InvalidInput(f"cannot load the model's tokenizer: {str(error)[:300]}") from None
    return tokenizer


def _shares(sizes: list[int], room: int) -> list[int]:
    if len(sizes) == 1:
        return [room]
    shorter = min(*sizes, room // 2)
    return [room - shorter, shorter] if sizes[0] > sizes[1] else [shorter, room - shorter]
