"""The prompts of this package. Assign to a name here to replace it."""

OUTPUT = "Reply with JSON alone, which follows this JSON schema:\n{schema}"

TOOLS = """\
You have these tools:
{tools}

Reply with one JSON object. To use a tool, reply:
{{"tool": "<name>", "arguments": {{<its arguments>}}}}
Once a tool's result gives you what you need, or if no tool helps, reply:
{{"answer": <your answer>}}"""

AFTER_TOOLS = 'If that is enough, reply with {"answer": ...}. Do not repeat a call.'

TOOL_RESULT = "The tool {name} returned:\n{result}"

TOOL_FILES = "These are the files that the tools returned."
