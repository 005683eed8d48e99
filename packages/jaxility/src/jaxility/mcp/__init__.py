"""The server behind `jaxility mcp`."""
