# Frozen: every later dagflow must read this file.
version: 1
name: studio
pattern: hierarchical
memory: blackboard
replans: 1

models:
  strong: {name: big-model, temperature: 0.2, max_tokens: 2000}
  cheap: small-model
model: cheap
planner: strong
aggregator: [strong, cheap]

workers:
  - researcher
  - kind: coder
    limit: 1
    fixes: 2
  - name: 编辑
    instructions: |
      Edit for clarity.
      保留所有引用。
    skills: [write, edit]
    keywords: 润色, polish
  - name: panel
    pattern: parallel
    aggregate: vote
    weights: {optimist: 2}
    workers:
      - {name: optimist, instructions: Answer yes or no.}
      - {name: skeptic, instructions: Answer yes or no., model: strong}
  - name: desk
    pattern: handoffs
    last: manager
    workers:
      - {name: front, instructions: Greet the customer., hands_to: [manager]}
      - {name: manager, kind: person, keywords: [refund]}
