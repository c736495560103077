"""Every operation and tool, declared once.

An operation is a method of a class in one of the modules in `operations`, marked with `@operation`. Its
signature and docstring give the Python method, the command, the JSON-RPC method, the checks on its arguments
and its entry in the reference (see `declare`). The method itself only checks that its arguments go together,
and calls the packages below, which hold the rules.

`connection.Connection` joins these classes, and acts for one `Caller`, whom `resolve_caller` finds. `tools`
builds the models' tools on it, and `envelope` wraps what they put in a model's context.
`flow_runner` joins the flow runner to crews and remote workers, and `housekeeping` opens and prunes the home.

Every command but `send` and `read` imports all of the operations. So those on flows, crews, schedules and
links import their packages only when they are called.
"""
