"""Shortens a conversation until it fits a model's window."""

import re
from typing import NamedTuple

from dagwire_server.base.values import Json, encode
from dagwire_server.nodes.ai.exchange import CHARS_PER_TOKEN, Question
from dagwire_server.nodes.ai.parts import size_of

_IMAGE_TOKENS = 1600
_FILE_BYTES_PER_TOKEN = 50
_MOST_FILE_TOKENS = 20_000
"""A large file is mostly pictures, so its size says little. The provider refuses a long one."""
_MESSAGE_TOKENS = 6
_KEPT_CHARS = 160
"""Of an old result."""
_LOW_MARK = 0.6
"""Shortening goes down to this share of the room, so that the next turns need none."""
_COUNT = re.compile(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3})+|\d{3,})(?![\w-])")


class Fitted(NamedTuple):
    messages: list[Json]
    shortened: int
    """How many of their tool results were cut."""
    left_out: int
    """How many messages are missing."""
    tokens: int

    def describe(self) -> str:
        """What was done, if anything."""
        done = [
            f"{verb} {count:,} {what}{'s' * (count > 1)}"
            for verb, count, what in (
                ("shortened", self.shortened, "tool result"),
                ("left out", self.left_out, "old message"),
            )
            if count
        ]
        return f"{' and '.join(done)} to fit the model's window" if done else ""


def room_in(window: int, max_tokens: int | None) -> int:
    """How many tokens a question may have, if the reply is to fit as well."""
    # Tools give JSON and code, which have more tokens than the estimate says.
    return (window - min(max_tokens or window // 8, window // 2)) * 7 // 8


def room_after(refusal: str, tokens: int, refusals: int) -> int:
    """What to try next, now that a question of about `tokens` was too long."""
    share = 0.75 if refusals < 2 else 0.5
    match [int(count.replace(",", "")) for count in _COUNT.findall(refusal.partition(": ")[2])]:
        case [first, second, *_]:  # These are the window and the provider's count, in some order.
            told = 0.85 * min(first, second) / max(first, second, 1)
        case [window]:
            told = 0.85 * window / max(tokens, 1)
        case _:
            told = share
    # A number in a message may be something else, so one refusal is believed only so far.
    return int(tokens * max(min(share, told), 0.1))


def estimate(question: Question) -> int:
    """How many tokens it has."""
    return _preamble(question) + sum(map(_tokens, question.messages))


def fit(question: Question, room: int | None) -> Fitted:
    """It goes through the turns as they came, and so decides for each as it did then.

    The start of the question therefore changes only now and then, and the provider's cache holds.
    """
    draft = _Draft(_preamble(question))
    messages = question.messages
    for at, message in enumerate(messages):
        draft.add(message)
        is_asked = at + 1 == len(messages) or messages[at + 1]["role"] == "assistant"
        if is_asked and room is not None and draft.tokens > room:
            draft.shorten(room)
    kept = [each for each in draft.messages if each]
    shortened = sum(bool(draft.messages[at]) for at in draft.changed)
    return Fitted(kept, shortened, len(messages) - len(kept), draft.tokens)


class _Draft:
    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self.messages: list[Json] = []
        """None stands for one that is left out."""
        self.changed: set[int] = set()
        self._sizes: list[int] = []
        self._last_turn = 0
        self._cut_until = 0

    def add(self, message: Json) -> None:
        if message["role"] == "assistant":
            self._last_turn = len(self.messages)
        self.messages.append(message)
        self._sizes.append(_framed_tokens(message))
        self.tokens += self._sizes[-1]

    def shorten(self, room: int) -> None:
        goal = int(room * _LOW_MARK)
        while self.tokens > goal and self._cut_until < self._last_turn:
            self._cut(self._cut_until, _KEPT_CHARS)
            self._cut_until += 1
        latest = [at for at in range(self._last_turn, len(self.messages)) if self._is_result(at)]
        # The latest results have not been read yet, so old turns give way to a fair share for them.
        excess = max(sum(self._sizes[at] for at in latest) - room // 3, 0)
        if self.tokens - excess > room:
            self._drop_turns(goal + excess)
        if self.tokens - excess > room:
            self._drop_exchanges(goal + excess, room + excess)
            latest = [*filter(self._is_result, latest)]
        left = room - self.tokens + sum(self._sizes[at] for at in latest)
        for count, at in enumerate(sorted(latest, key=self._sizes.__getitem__)):
            share = left // (len(latest) - count)
            if self.tokens > room and self._sizes[at] > share:
                self._cut_to(at, share)
            left -= self._sizes[at]

    def _drop_turns(self, goal: int) -> None:
        """A turn goes with its results, since providers refuse one without the other."""
        for at in range(self._last_turn):
            if self._is_result(at):
                self._replace(at, None)
            elif self.tokens <= goal and self.messages[at]:
                return
            elif self.messages[at] and self.messages[at].get("tool_calls"):
                self._replace(at, None)

    def _drop_exchanges(self, goal: int, room: int) -> None:
        """The user's first and last messages stay, and the answer before the last if it fits."""
        roles = {at: each["role"] for at, each in enumerate(self.messages) if each}
        if not (asked := [at for at, role in roles.items() if role == "user"]):
            return
        between = [at for at in roles if asked[0] < at < asked[-1]]
        # What is kept starts at an answer, since some models insist that the roles alternate.
        answers = {at for at in between if roles[at] == "assistant"}
        last_answer = max(answers, default=0)
        for at in between:
            if at in answers and self.tokens <= (room if at == last_answer else goal):
                return
            self._replace(at, None)

    def _cut_to(self, at: int, tokens: int) -> None:
        text = _text(self.messages[at])
        chars_per_token = CHARS_PER_TOKEN * len(text) / max(len(encode(text)), 1)
        self._cut(at, max(int((tokens - 4 * _MESSAGE_TOKENS) * chars_per_token), _KEPT_CHARS))

    def _cut(self, at: int, chars: int) -> None:
        """The end is kept too, since that is where errors and exit codes are."""
        if not self._is_result(at):
            return
        text, half = _text(self.messages[at]), chars // 2
        if len(text) > chars:
            text = f"{text[:half]}\n[shortened to fit the context window]\n{text[-half:]}"
        shorter = {**self.messages[at], "content": [text]}
        if _framed_tokens(shorter) < self._sizes[at]:
            self.changed.add(at)
            self._replace(at, shorter)

    def _is_result(self, at: int) -> bool:
        return bool(self.messages[at] and self.messages[at]["role"] == "tool")

    def _replace(self, at: int, message: Json) -> None:
        size = _framed_tokens(message) if message else 0
        self.tokens += size - self._sizes[at]
        self.messages[at], self._sizes[at] = message, size


def _text(message: Json) -> str:
    return "\n".join(
        part if isinstance(part, str) else "[a file is left out to fit the context window]"
        for part in message["content"]
    )


def _preamble(question: Question) -> int:
    return len(encode([question.system, question.tools])) // CHARS_PER_TOKEN


def _framed_tokens(message: Json) -> int:
    return _MESSAGE_TOKENS + _tokens(message)


def _tokens(message: Json) -> int:
    texts = [part for part in message["content"] if isinstance(part, str)]
    files = [part for part in message["content"] if not isinstance(part, str)]
    thoughts = _thoughts(message.get("reply"))
    size = sum(len(encode(each)) for each in (*texts, *message.get("tool_calls", ()), *thoughts))
    return size // CHARS_PER_TOKEN + sum(map(_file_tokens, files))


def _thoughts(reply: Json) -> list[Json]:
    match reply:
        case {"parts": list(parts)}:
            return [part.get("content", "") for part in parts if isinstance(part, dict)]
    return []


def _file_tokens(file: Json) -> int:
    if file["media_type"].startswith("image/"):
        return _IMAGE_TOKENS
    return min(max(size_of(file) // _FILE_BYTES_PER_TOKEN, _IMAGE_TOKENS), _MOST_FILE_TOKENS)
