FROM python:3.15-slim-bookworm AS base


FROM base AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/dagwire \
    UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1 \
    UV_PYTHON_DOWNLOADS=never
WORKDIR /src

# The dependencies come first, so that their layer outlasts a change to the code.
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra all --no-install-project --no-build

COPY README.md ./
COPY server server
COPY clients/python clients/python
COPY clients/cli clients/cli
RUN uv sync --locked --no-dev --extra all --no-editable


FROM base
# Debian withdraws a version when it patches it, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 dagwire \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /data dagwire
# The environments of tini and of a health check hold the token. Linux hides one from the commands
# that nodes run, although they have the same user, if its program was unreadable to whoever started it.
RUN chmod 711 /usr/bin/tini \
    && install --mode 711 /usr/bin/env /usr/bin/hidden-env \
    && install --directory --owner 10001 --group 10001 --mode 700 /data /workspace

COPY --from=build /opt/dagwire /opt/dagwire
COPY deploy/healthcheck.py /opt/dagwire/

ENV PATH=/opt/dagwire/bin:$PATH \
    XDG_DATA_HOME=/data \
    DAGWIRE_WORKSPACE=/workspace \
    DAGWIRE_LISTEN=0.0.0.0:50051 \
    DAGWIRE_HTTP=0.0.0.0:51051 \
    DAGWIRE_HEALTH=127.0.0.1:52051
USER 10001:10001
WORKDIR /data
VOLUME ["/data", "/workspace"]
EXPOSE 50051 51051

# Python starts with no variable but the address.
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s \
    CMD ["/usr/bin/hidden-env", "-S", \
    "-i DAGWIRE_HEALTH=${DAGWIRE_HEALTH} /opt/dagwire/bin/python -I /opt/dagwire/healthcheck.py"]
# tini reaps what commands orphan. It signals Dagwire alone, so running nodes get their grace.
ENTRYPOINT ["/usr/bin/tini", "--", "dagwire"]
CMD ["serve"]
