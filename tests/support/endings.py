"""How a Trial ended, in a form that one assertion can compare."""


def ending(trial):
    status = trial["status"]
    return status["phase"], status.get("rewards"), status.get("error", {}).get("type")
