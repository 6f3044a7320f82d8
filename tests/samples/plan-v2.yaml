version: 2
goal: How large are the northern towns?
steps:
  - {id: towns, tool: list_towns, arguments: {region: North, most: 3}}
  - {id: sizes, each: towns, tool: population, arguments: {town: {$from: towns}}}
  - {id: first, tool: mayor, arguments: {town: {$from: towns, path: "0"}}}
  - {id: note, prompt: Check these against the report., needs: [sizes], inputs: [goal, report.pdf]}
