version: 3
goal: Compare batteries.
steps:
  - {id: kinds, prompt: kinds}
  - {id: more, plan: true, prompt: Look into each., needs: [kinds]}
