"""What models cost: as the services file says, or else as genai-prices has it bundled."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

lazy import genai_prices

from dagwire_server.nodes.ai.exchange import Target, Tokens
from dagwire_server.nodes.services_file import Price

_SELLERS = {"bedrock": "aws", "bedrock-mantle": "aws", "google-cloud": "google", "xai": "x-ai"}
_SAMPLE_TOKENS = 1000
_REMEMBERED = 1000


def load_prices() -> None:
    """Importing the list takes a fifth of a second, for which the engine's loop must not wait."""
    with suppress(ImportError):  # The server that made the call may have had the `ai` extra.
        _seller("openai", "", "gpt-4o")


def written_price(target: Target) -> Price | None:
    prices = target.provider.prices
    return prices.get(target.model) or prices.get("*")


def listed_cost(target: Target, tokens: Tokens) -> float | None:
    """It follows the seller's tiers for long prompts, which a `Price` cannot."""
    if not (seller := _seller(target.provider.kind, target.provider.base_url, target.model)):
        return None
    usage = genai_prices.Usage(
        input_tokens=max(tokens.input, tokens.cached + tokens.cache_written),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_written,
    )
    return float(genai_prices.calc_price(usage, target.model, **seller).total_price)


def listed_price(target: Target) -> Price | None:
    """For estimates."""
    reading = listed_cost(target, Tokens(input=_SAMPLE_TOKENS))
    writing = listed_cost(target, Tokens(output=_SAMPLE_TOKENS))
    if reading is None or writing is None:
        return None
    return Price(input=reading * 1e6 / _SAMPLE_TOKENS, output=writing * 1e6 / _SAMPLE_TOKENS)


@lru_cache(_REMEMBERED)
def _seller(kind: str, url: str, model: str) -> Any:
    """The arguments that find the model: by its address, or else by the maker of the API."""
    usage = genai_prices.Usage(input_tokens=1, output_tokens=1)
    clues: list[Any] = [{"provider_api_url": url}] if url else []
    for clue in (*clues, {"provider_id": _SELLERS.get(kind, kind)}):
        with suppress(LookupError, ValueError):
            genai_prices.calc_price(usage, model, **clue)
            return clue
    return None
