"""MCP servers, as groups of tools."""
