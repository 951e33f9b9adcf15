"""The three APIs that Buddy speaks: Chat Completions, Responses and Anthropic's Messages."""
