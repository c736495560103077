def step(id, uses, arguments=None, **keys):
    return {"id": id, "uses": uses, "with": arguments or {}} | {k.rstrip("_"): v for k, v in keys.items()}


def echo(id, value, fails=0, **keys):
    return step(id, "test.echo", {"value": value, "fails": fails}, **keys)


def shell(id, run, env=None, **keys):
    return step(id, "shell", {"run": run, "env": env}, **keys)


def states(run):
    return {each.id: "reused" if each.reused else each.state for each in run.steps}
