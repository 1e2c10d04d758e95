"""Builders, so that a test states only what is particular to it."""

IMAGE = "debian:bookworm-slim"


def script(body):
    return f"#!/bin/bash\n{body}\n"


def rewarding(condition):
    """A test script that gives 1 if the shell condition holds, and 0 if not."""
    return script(f"if {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt")


def task(name, *, solve="true", check="true", toml="", environment="", image=IMAGE, files=None):
    """An entry of spec.tasks. `toml` goes before [environment], and `environment` into it. None drops a file."""
    named_image = f'docker_image = "{image}"\n' if image else ""
    content = {
        "task.toml": f"{toml}\n[environment]\n{named_image}{environment}\n",
        "instruction.md": f"Do {name}.\n",
        "solution/solve.sh": script(solve),
        "tests/test.sh": rewarding(check),
        **(files or {}),
    }
    return {"inline": {"name": name, "files": {path: text for path, text in content.items() if text is not None}}}


def command_agent(body, name="scripted", **fields):
    return {"name": name, "command": ["bash", "-c", body], **fields}


SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


def stepped_task(name, *, solve="true", check="true", steps=("one", "two"), environment=""):
    """Every step is graded in a pod of its own. `{step}` in a script stands for the step's name."""
    files = {"instruction.md": None, "solution/solve.sh": None, "tests/test.sh": None}
    for step in steps:
        files[f"steps/{step}/instruction.md"] = f"Do {step}.\n"
        files[f"steps/{step}/solution/solve.sh"] = script(solve.replace("{step}", step))
        files[f"steps/{step}/tests/test.sh"] = rewarding(check.replace("{step}", step))
    toml = SEPARATE + "".join(f'[[steps]]\nname = "{step}"\n' for step in steps)
    return task(name, toml=toml, environment=environment, files=files)
