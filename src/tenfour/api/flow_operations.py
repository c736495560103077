"""Operations on the definitions of flows."""

from typing import TYPE_CHECKING, Any

from tenfour.api import flow_support
from tenfour.api.declare import StrPath, operation
from tenfour.api.flow_support import WithFlows
from tenfour.system import filesystem

if TYPE_CHECKING:
    from tenfour.flows.results import AllowedFlow, FlowDefinition, FlowFile, GraphStep, Validation


class FlowOperations(WithFlows):
    @operation("local", nothing="No flows. Put them in .tenfour/flows/, in the project or the home.")
    def flow_list(self) -> "list[FlowFile]":
        """List the flows of the project and of the home."""
        return flow_support.catalog(self._caller).files

    @operation("local")
    def flow_show(self, flow: StrPath) -> "FlowDefinition":
        """Show a flow's definition.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.results import FlowDefinition

        document = self._load_flow(flow).document
        return FlowDefinition(document.name, document.value)

    @operation("local")
    def flow_validate(self, flow: StrPath) -> "Validation":
        """Check a flow, and those that it calls. This imports their Python steps, and runs none.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.definition import catalog
        from tenfour.flows.results import Validation

        found = self._load_flow(flow)
        flow_support.load_functions(found)
        warnings = [warning for each in found.family().values() for warning in catalog.version_warnings(each)]
        return Validation(True, warnings)

    @operation("local")
    def flow_graph(self, flow: StrPath) -> "list[GraphStep]":
        """Show what each step of a flow waits for, as a Mermaid diagram.

        flow: Its file, its name, or name@1.0.0.
        """
        from tenfour.flows.results import GraphStep

        steps = self._load_flow(flow).steps.values()
        return [GraphStep(step.id, step.uses, list(step.needs)) for step in steps]

    @operation("local")
    def flow_schema(self) -> dict[str, Any]:
        """Print the JSON Schema of a flow file, for editors."""
        from tenfour.flows.definition.grammar import FLOW_SCHEMA

        return dict(FLOW_SCHEMA)

    @operation("local", nothing="Tools may start no flow file.")
    def flow_allow(self, flow: StrPath | None = None, *, remove: bool = False) -> "list[AllowedFlow]":
        """Let `peer_flow` start a flow, while it is unchanged. Lists those allowed. User only.

        flow: Its file or its name.
        remove: Take that back.
        """
        from tenfour.flows.definition import allowed_flows

        self._caller.require_user("Allowing a flow")
        if flow and remove:
            with self._hub.write() as tx:
                allowed_flows.forbid(tx, self._text(flow), self._path())
        elif flow:
            file = filesystem.real_path(self._path(self._load_flow(flow).document.name))
            found = self._load_flow(file)
            digest = allowed_flows.digest(found)
            with self._hub.write() as tx:
                allowed_flows.allow(tx, found, digest)
        with self._hub.read() as tx:
            return allowed_flows.list_all(tx)
