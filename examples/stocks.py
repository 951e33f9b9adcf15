"""Stock quotes from Tencent's service, and a second tool that sums one up.

buddy --tools-file examples/stocks.py --allow get_quote -p "Compare sh600519 and sz000858"

Set QUOTE_URL to use another server.
"""

import os
import re

import httpx2
from pydantic import BaseModel

from buddy import FunctionTool, ToolError

# Where each value stands in the reply, whose fields are separated by "~".
POSITIONS = {
    "name": 1,
    "code": 2,
    "price": 3,
    "previous_close": 4,
    "open": 5,
    "change_percent": 32,
    "high": 33,
    "low": 34,
    "volume": 36,
}


class Quote(BaseModel):
    name: str
    code: str
    price: float
    previous_close: float
    open: float
    change_percent: float
    high: float
    low: float
    volume: float


async def get_quote(symbol: str) -> Quote:
    """Get a stock's latest quote. For several stocks, make the calls together.

    Args:
        symbol: The exchange (sh, sz or bj) and six digits, such as sh600519.
    """
    symbol = symbol.strip().lower()
    if not re.fullmatch(r"(sh|sz|bj)[0-9]{6}", symbol):
        raise ToolError(f"{symbol!r} is no symbol. Give sh, sz or bj and six digits: sh600519.")
    server = os.environ.get("QUOTE_URL", "https://qt.gtimg.cn")
    async with httpx2.AsyncClient(timeout=10) as client:
        response = (await client.get(f"{server}/q={symbol}")).raise_for_status()
    found = re.search(rf'v_{symbol}="([^"]*)"', response.content.decode("gbk"))
    if not found:
        raise ToolError(f"No stock has the symbol {symbol}. Check its exchange and its digits.")
    fields = found[1].split("~")
    if len(fields) <= max(POSITIONS.values()):
        raise ToolError(f"The quote for {symbol} is incomplete. Try once more, then tell the user.")
    return Quote.model_validate({name: fields[at] for name, at in POSITIONS.items()})


def sum_up_quote(quote: Quote) -> str:
    """Sum up a quote from get_quote in one line."""
    move = "up" if quote.change_percent > 0 else "down" if quote.change_percent < 0 else "flat"
    return (
        f"{quote.name} ({quote.code}) is at {quote.price:.2f}, {move} "
        f"{abs(quote.change_percent):.2f}%, in a range of {quote.low:.2f} to {quote.high:.2f}."
    )


TOOLS = [
    FunctionTool(get_quote, is_concurrency_safe=True),  # it asks, since it reaches the network
    FunctionTool(sum_up_quote, is_read_only=True),
]
