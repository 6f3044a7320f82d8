version: 3
goal: Greet the mayor.
steps:
  - {id: size, tool: population, arguments: {town: Arn}}
  - {id: who, tool: mayor, arguments: {town: Arn}}
  - {id: note, tool: echo, arguments: {value: {$text: ["Arn has ", {$from: size}, " people"]}}}
  - {id: letter, prompt: {$text: ["Write to ", {$from: who, path: name}, "."]}, needs: [note]}
