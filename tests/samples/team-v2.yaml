version: 2
models:
  thinker:
    name: big-model
    api: responses
    reasoning: high
    max_tokens: 4000
    max_wait: 30
    prices: [2, 10, 0.2, 2.5]
    extra_body:
      seed: 7
      top_p: 0.9
      parallel_tool_calls: false
      user: "42"
      metadata: {tags: [a, 1], note: null}
  claude:
    name: anthropic:small-model
    reasoning: low
    temperature: 1
model: thinker
instructions: Plan few steps.
mcpServers:
  files:
    type: stdio
    command: npx
    args: [-y, files-server, "${HOME}"]
    env: {LEVEL: 3, FILES_KEY: "${FILES_KEY}"}
    cwd: notes
    disabled: true
  tickets:
    type: http
    url: https://tickets.example/mcp
    headers: {Authorization: "Bearer ${TICKETS_TOKEN}"}
    disabled: true
workers:
  - {name: helper, instructions: Help., model: claude, on_reject: tell, tools: [files, tickets]}
