"""The MCP server. It is the service with another front: a call of a tool is a submitted run.

`calls` says what is on offer and answers a call, and `server` has the two transports.
"""
