# docker build --target serve --tag newkind-serve .
# docker build --target serve --tag newkind-serve:gpu --build-arg GPU=true .
# docker build --target train --tag newkind-train .

# Any Debian image with Python 3.11+, its headers and venv. CUDA's libraries come from pip.
ARG BASE=python:3.12-slim-bookworm

FROM ${BASE} AS base
ENV PATH=/opt/newkind/bin:$PATH PYTHONUNBUFFERED=1 \
    BENTOML_DO_NOT_TRACK=true ORT_DISABLE_TELEMETRY=1
RUN useradd --uid 10001 --user-group --create-home newkind

# Dependencies are installed from a list of their own, so a change to the code keeps those layers.
FROM base AS wheel
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/build \
 && /opt/build/bin/pip wheel --no-cache-dir --no-deps --wheel-dir /dist . \
 && python3 -c 'import tomllib; \
project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
extras = project["optional-dependencies"]; \
print(*project["dependencies"], *extras["s3"], sep="\n", file=open("/dist/serve.txt", "w")); \
print(*extras["train"], sep="\n", file=open("/dist/train.txt", "w"))'

FROM base AS libraries
COPY --from=wheel /dist/serve.txt /opt/
RUN python3 -m venv /opt/newkind && pip install --no-cache-dir --requirement /opt/serve.txt

FROM libraries AS train
# Triton builds its launcher with a C compiler, at first use.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends gcc libc6-dev \
 && rm -rf /var/lib/apt/lists/*
COPY --from=wheel /dist/train.txt /opt/
RUN pip install --no-cache-dir --requirement /opt/train.txt
COPY --from=wheel /dist/*.whl /opt/
RUN pip install --no-cache-dir --no-deps /opt/*.whl
COPY deploy/node.sh deploy/*.json /opt/deploy/
# USER and HOME are for `--user` with an id that has no account: torch asks for the name.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility USER=newkind HOME=/tmp
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["newkind"]
CMD ["--help"]

FROM libraries AS serve
ARG GPU=false
RUN if [ "$GPU" = true ]; then pip install --no-cache-dir 'onnxruntime-gpu[cuda,cudnn]'; fi
COPY --from=wheel /dist/*.whl /opt/
RUN pip install --no-cache-dir --no-deps /opt/*.whl
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN install --directory --owner 10001 --mode 0700 /capture
USER 10001:10001
EXPOSE 3000
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s \
    CMD ["python3", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:3000/readyz')"]
# It does not start without --env NEWKIND_TOKEN, or NEWKIND_NO_TOKEN=true behind a gateway.
ENTRYPOINT ["newkind", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
