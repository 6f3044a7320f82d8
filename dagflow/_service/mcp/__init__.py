"""The MCP server. It is the service with another front: a call of a tool is a submitted run.

`tools` says what is on offer, `calls` answers a call, and `server` has the two transports.
"""
