# mypy: disable-error-code="import-not-found, misc"
"""Runs an agent framework on its E2B back end, with a scripted model. The argument names the framework."""

import sys
from typing import Any


def openai_agents() -> None:
    from agents import RunConfig, Runner
    from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
    from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
    from agents.sandbox.capabilities import Shell
    from agents.sandbox.entries import File
    from agents.testing import ScriptedModel, assistant_message, function_call

    for kind in "e2b", "e2b_code_interpreter":
        commands = ["sed -i 's/-/+/' add.py", "python3 add.py; id -un"]
        model = ScriptedModel([*([function_call("exec_command", {"cmd": cmd}, call_id=str(i))] for i, cmd in enumerate(commands)), [assistant_message("mended")]])
        manifest = Manifest(entries={"add.py": File(content=b"print('sum', 3 - 2)\n")})
        agent = SandboxAgent(name="mender", model=model, default_manifest=manifest, capabilities=[Shell()])
        sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions(sandbox_type=kind))
        result = Runner.run_sync(agent, "Mend add.py", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
        outputs = [str(item.output) for item in result.new_items if item.type == "tool_call_output_item"]
        assert result.final_output == "mended" and "sum 5\nuser" in outputs[-1], outputs


def smolagents() -> None:
    from smolagents import ChatMessage, CodeAgent, Model

    class Scripted(Model):
        steps = iter(["import pandas\nframe = pandas.DataFrame({'n': [20, 22]})", "print(missing)", "final_answer(int(frame.n.sum()))"])

        def generate(self, messages: Any, **options: Any) -> Any:
            return ChatMessage(role="assistant", content=f"Thought: go on.\n<code>\n{next(self.steps)}\n</code>")

    with CodeAgent(tools=[], model=Scripted(), executor_type="e2b", verbosity_level=-1, max_steps=3) as agent:
        answer = agent.run("Add the numbers")
        errors = [str(step.error) for step in agent.memory.steps if getattr(step, "error", None)]
    assert answer == 42 and len(errors) == 1 and "NameError" in errors[0], (answer, errors)


{"openai-agents": openai_agents, "smolagents": smolagents}[sys.argv[1]]()
print("done")
