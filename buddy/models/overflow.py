"""Telling from an error's words that the request was too long, and how large the window is."""

import re

# An overflow says that a size is too great. Unless it speaks of the context, it also names no
# other thing that has a limit; and if it names the output limit, it names the input too.
_SIZE = (
    r"\btokens\b|token (count|limit|length|number)|context(?! (deadline|cancel))|上下文|token ?数"
    r"|\b(prompt|inputs?|messages?|conversation|request|seq\w*|model)\b.{0,40}"
    r"(\blen(gth)?\b|too (long|large|big))|length of.{0,20}\b(prompt|input|messages)"
    r"|(prompt|输入|消息|token).{0,20}(长|超(?!时))"
)
_EXCESS = (
    r"exceed|overflow|too (long|large|big|many)|(longer|larger|greater|more|less) than|\bmax"
    r"|limit|reduce|at most|should be|<=|(not|n't) fit|\d tokens.{0,40}context|超|[过太]长"
)
_OTHER_LIMIT = (
    r"image|图片|\b(file|tools?|functions?|schema|name|id|description|stop|url|headers?|key)\b"
    r"|unavailable|overloaded"
)
_ALLOWANCE = r"daily|monthly|per (day|hour)|quota|credit|频率|次数|额度"
_CONTEXT = r"context|(total|input|prompt|message) tokens"
_OUTPUT_LIMIT = r"(max( new)?|output|completion|budget) tokens"
_INPUT = r"prompt|inputs?\b(?! (should|validation))|messages|total|requested"
_STATED_WINDOW = re.compile(
    r"(?:(?:maximum|model's|available|configured) (?:context|prompt|allowed input) (?:length|size)"
    r"(?: is| of| \()|\bn_ctx\W+|context length of only|tokens >|\+ \d+ >|tokens allowed \(?"
    r"|model token limit:|length should be \[1,|exceeds the limit of|for model with)"
    r"\s*(\d{1,3}(?:,\d{3})+|\d{3,})",
    re.IGNORECASE,
)


def tells_of_overflow(words: str) -> bool:
    plain = re.sub(r"(?<=[a-z])(?=[A-Z])|[_`]", " ", words).lower().replace("invalid request", "")

    def says(pattern: str) -> bool:
        return bool(re.search(pattern, plain))

    if says(_ALLOWANCE) or (says(_OUTPUT_LIMIT) and not says(_INPUT)):
        return False
    return says(_SIZE) and says(_EXCESS) and (says(_CONTEXT) or not says(_OTHER_LIMIT))


def window_in(error: str) -> int | None:
    """The size of the window, if an overflow error states it."""
    found = _STATED_WINDOW.search(error)
    return int(found[1].replace(",", "")) if found else None
