"""Plain functions as tools.

buddy --tools-file examples/text_tools.py -p "What day is it?"
"""

import re
import unicodedata
from collections import Counter
from datetime import datetime

from buddy import FunctionTool


def current_time() -> str:
    """Tell the local date, time and weekday."""
    return datetime.now().astimezone().strftime("%Y-%m-%d %H:%M:%S %Z, %A")


def count_text(text: str) -> dict[str, int]:
    """Count the characters, Chinese characters and lines of a text.

    Args:
        text: The text to count.
    """
    chinese = sum(unicodedata.name(c, "").startswith("CJK UNIFIED IDEOGRAPH") for c in text)
    return {"characters": len(text), "chinese": chinese, "lines": len(text.splitlines())}


def word_frequency(text: str, top: int = 10) -> dict[str, int]:
    """List the commonest words of a text.

    Args:
        text: The text to look at.
        top: How many words to list.
    """
    return dict(Counter(re.findall(r"\w+(?:'\w+)?", text.lower())).most_common(top))


TOOLS = [FunctionTool(fn, is_read_only=True) for fn in (current_time, count_text, word_frequency)]
