"""Sends a run's timings to an OpenTelemetry collector: names, states and counts, and never any content."""

from collections.abc import Callable
from typing import Any
from urllib.parse import SplitResult, urlsplit

from tenfour.errors import Invalid
from tenfour.flows.runs.run_record import RUN, RunRecord, parent_of

SECONDS = 3
GRPC_PORT = 4317


def _traces_url(endpoint: str) -> SplitResult:
    """Return where to post spans. A collector is often named by its host and port alone."""
    try:
        url = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
    except ValueError:
        raise Invalid("trace.endpoint is not an address. Write one such as http://127.0.0.1:4318.") from None
    return url if url.path.strip("/") else url._replace(path="/v1/traces")


def _why_refused(url: SplitResult) -> str:
    if url.netloc.endswith(f":{GRPC_PORT}"):
        return (
            f"The trace was not accepted. Port {GRPC_PORT} is for OTLP over gRPC, and Tenfour sends OTLP "
            "over HTTP. Set trace.endpoint to the collector's HTTP port, which is usually 4318."
        )
    return "The trace was not accepted. Check the setting trace.endpoint."


def exporter(endpoint: str) -> Callable[[RunRecord, float], str | None] | None:
    """Return a function that sends the spans of a record since a time, and says why if that fails."""
    if not endpoint:
        return None
    url = _traces_url(endpoint)
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    except ImportError:
        raise Invalid(
            "trace.endpoint needs an extra. Install Tenfour again, in a clone: "
            'pipx install --force ".[otel]" (or pip install, if you used pip).'
        ) from None

    def export(record: RunRecord, since: float) -> str | None:
        spans = InMemorySpanExporter()
        provider = TracerProvider(resource=Resource({"service.name": "tenfour"}), shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(spans))
        tracer, latest = provider.get_tracer("tenfour"), dict[str, Any]()
        for path, uses in {RUN: record.view().flow, **record.listing()}.items():
            for start, end in record[path].attempts():
                if start.time < since or start.data.get("reused"):
                    continue
                tokens = end.data.get("details", {}).get("tokens", {})
                facts = {"tenfour.run": record.id, "tenfour.uses": uses, "tenfour.state": end.state}
                facts |= {f"gen_ai.usage.{side}_tokens": count for side, count in tokens.items()}
                parent = latest.get(parent_of(path)) if path else None
                span = tracer.start_span(
                    path or uses, parent, attributes=facts, start_time=int(start.time * 1e9)
                )
                span.set_status(trace.StatusCode.OK if end.state == "completed" else trace.StatusCode.ERROR)
                span.end(int(end.time * 1e9))
                latest[path] = trace.set_span_in_context(span)
        sent = OTLPSpanExporter(url.geturl(), timeout=SECONDS).export(spans.get_finished_spans())
        return None if sent is SpanExportResult.SUCCESS else _why_refused(url)

    return export
