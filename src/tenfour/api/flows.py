"""Operations on the definitions of flows."""

from typing import TYPE_CHECKING, Any

from tenfour.api.declare import operation
from tenfour.api.driving import WithFlows

if TYPE_CHECKING:
    from tenfour.flows.results import FlowFile


class FlowOperations(WithFlows):
    @operation("local", nothing="No flows. Put them in .tenfour/flows/, in the project or the home.")
    def flow_list(self) -> "list[FlowFile]":
        """List the flows of the project and of the home."""
        return self._catalog().files

    @operation("local")
    def flow_show(self, flow: str) -> dict[str, Any]:
        """Show a flow's definition.

        flow: Its file, its name, or name@1.0.0.
        """
        document = self._catalog().load(flow).document
        return {"file": document.name, "definition": document.value}

    @operation("local")
    def flow_validate(self, flow: str) -> dict[str, Any]:
        """Check a flow, and those that it calls. This imports their Python steps, and runs none.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows import catalog, kinds

        kinds.link(found := self._catalog().load(flow))
        return {
            "valid": True,
            "warnings": [w for each in found.family().values() for w in catalog.unpinned(each)],
        }

    @operation("local")
    def flow_graph(self, flow: str) -> list[dict[str, Any]]:
        """Show what each step of a flow waits for, as a Mermaid diagram.

        flow: Its file, its name, or name@1.0.0.
        """
        steps = self._catalog().load(flow).steps.values()
        return [{"id": step.id, "uses": step.uses, "depends_on": step.needs} for step in steps]

    @operation("local")
    def flow_schema(self) -> dict[str, Any]:
        """Print the JSON Schema of a flow file, for editors."""
        from tenfour.flows.grammar import FORMAT

        return dict(FORMAT)
