version: 1
goal: 开发一个用户登录功能
steps:
  - id: ui
    prompt: Write the login page.
    skills: [code]
    estimate: 20
  - id: api
    prompt: Write the login API.
    worker: coder
    priority: 8
  - id: docs
    prompt: Describe the API.
    needs: [api]
    optional: true
  - id: test
    prompt: Do they fit? Say yes or no.
    needs:
      - ui
      - api
    votes: 3
