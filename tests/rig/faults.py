"""Bugs put into a real Tenfour process, to see what its caller and its log get."""

SECRET = "sk-quoted-by-an-exception"
KINDS = ["SystemExit", "KeyboardInterrupt", "GeneratorExit", "RecursionError"]
UNENCODABLE = "a body that JSON cannot hold"

_SITECUSTOMIZE = f"""
import builtins
from tenfour.api.declare import Parameter
from tenfour.rpc import jsonrpc

check, as_json = Parameter.check, jsonrpc.as_json

def faulty_check(self, value):
    if value == "raise RecursionError":
        faulty_check(self, value)
    if isinstance(value, str) and value.startswith("raise "):
        raise getattr(builtins, value.split()[1])({SECRET!r})
    check(self, value)

Parameter.check = faulty_check
jsonrpc.as_json = lambda value: object() if {UNENCODABLE!r} in repr(value) else as_json(value)
"""


def faulty(user):
    """Return the variables of a process in which an argument such as `raise SystemExit` does that.

    In that process, a result that holds the text UNENCODABLE cannot be made into JSON.
    """
    (folder := user / "faults").mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    return {"PYTHONPATH": str(folder)}


def log_of(home):
    file = home / "tenfour.log"
    return file.read_text() if file.exists() else ""
