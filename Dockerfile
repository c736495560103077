# Tenfour for CI jobs and workers, with git and the `nats` and `otel` extras. It has no agent host.
#
#   docker build --tag tenfour .
#   docker run --rm --volume "$PWD:/work:ro" tenfour run examples/hello.yaml
#   docker run --detach --volume "$PWD:/work:ro" --volume worker:/home/tenfour --env TENFOUR_TOKEN \
#     tenfour serve --nats tls://broker.example.com:4222 --flows examples/hello.yaml
#
# A volume at /home/tenfour keeps the runs. Do not mount your own home there: a home belongs to one user on
# one machine.
FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git python3 tini \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN python3 -m venv /opt/tenfour && /opt/tenfour/bin/pip install --no-cache-dir "/source[nats,otel]"

FROM base
COPY --from=build /opt/tenfour /opt/tenfour
# A mounted checkout belongs to another user, and git would refuse to read it.
RUN useradd --create-home --uid 1000 tenfour \
    && install --directory --owner tenfour /work \
    && git config --system safe.directory /work
ENV PATH=/opt/tenfour/bin:$PATH LANG=C.UTF-8
USER tenfour
WORKDIR /work
# tini passes signals on, and reaps what a flow's commands leave behind.
ENTRYPOINT ["tini", "--", "tenfour"]
CMD ["--help"]
