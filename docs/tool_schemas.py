"""Prints src/tenfour/api/tool_schemas.json from the declarations. Run it with `make docs`."""

import json

from tenfour.api.tools import tool_schemas

print(json.dumps(tool_schemas(), indent=2))
