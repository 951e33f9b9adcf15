"""A shop assistant: its own system prompt, and a product lookup written as a class.

python examples/shop.py "How much is the Harbour Kettle?"
"""

import asyncio
import difflib
import sys
from typing import ClassVar

from buddy import ToolBase, ToolChunk, Toolkit, create_agent

SYSTEM_PROMPT = (
    "You are the assistant of a kitchenware shop. Look up every product that a customer asks "
    "about with lookup_product, and never guess a price."
)
CATALOGUE = {  # name: (price in dollars, how many are in stock)
    "Harbour Kettle": (49, 12),
    "Meadow Toaster": (35, 0),
    "Summit Grinder": (89, 4),
}


class ProductLookup(ToolBase):
    name = "lookup_product"
    description = "Look up a product's price and stock by its name."
    input_schema: ClassVar = {
        "type": "object",
        "properties": {"name": {"type": "string", "description": "The product's name"}},
        "required": ["name"],
    }
    is_read_only = True

    async def call(self, name: str) -> ToolChunk:
        wanted = name.strip().lower()
        products = {product.lower(): product for product in CATALOGUE}
        if wanted in products:
            return ToolChunk(describe(products[wanted]))
        near = [key for key in products if wanted in key]
        if near := near or difflib.get_close_matches(wanted, products):
            return ToolChunk("No exact match. " + " ".join(describe(products[key]) for key in near))
        return ToolChunk(f"We do not sell {name}. We sell: {', '.join(CATALOGUE)}.", state="error")


def describe(product: str) -> str:
    price, stock = CATALOGUE[product]
    return f"The {product} costs ${price}, with {stock} in stock."


async def main(question: str) -> None:
    toolkit = Toolkit(tools=[ProductLookup()])
    async with create_agent(toolkit=toolkit, system_prompt=SYSTEM_PROMPT) as agent:
        print((await agent.reply(question)).text)


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "How much is the Harbour Kettle?"))
