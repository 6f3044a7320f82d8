"""A goal in Chinese, planned by the model: front end beside API, then an integration test.

dagflow run --graph graphs/login.py                  # on the script below, with no model
dagflow run --graph graphs/login.py --model NAME     # on a real model
"""

from dagflow import Agent, Team
from dagflow.models import FakeModel

GOAL = "开发一个用户登录功能，包括前端页面和后端API"

# Everything that the scripted model says is written here.
PLAN = [
    {"id": "前端页面", "prompt": "编写登录页面，返回代码。", "skills": ["code"]},
    {"id": "后端API", "prompt": "实现 POST /login，返回代码。", "skills": ["code"]},
    {
        "id": "集成测试",
        "prompt": "审查页面和API，并编写集成测试。",
        "needs": ["前端页面", "后端API"],
        "skills": ["code", "review"],
    },
]


def script(request):
    if request.output:  # Only the planner asks for a form.
        return {"steps": PLAN}
    if "Write the final answer" in request.prompt:
        return "（脚本回复）登录页面 [前端页面]、登录接口 [后端API] 和测试 [集成测试]。"
    return f"（脚本回复）{request.prompt.splitlines()[-1]}"


SCRIPTED = FakeModel(script)


def graph(goal=GOAL, model=SCRIPTED):
    coder = Agent("coder", "Write working code.", model=model, skills=["code"], limit=2)
    tester = Agent(
        "tester", "Review code and test it.", model=model, skills=["code", "review"], limit=1
    )
    return Team([coder, tester], model=model)(goal)
