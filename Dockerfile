# Two targets: `server`, the default, and `trainer`. BASE is any image with python3 3.11+ and venv.
ARG BASE=docker.io/library/python:3.11-slim

FROM ${BASE} AS base
RUN useradd --uid 10001 --create-home actline \
    && install --directory --owner actline --group actline /data
ENV PATH=/opt/actline/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /data
ENTRYPOINT ["actline"]

FROM ${BASE} AS source
RUN python3 -m venv /opt/actline
ENV PATH=/opt/actline/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY trainer trainer

FROM source AS trainer-packages
# The CPU build: PyPI's torch brings several gigabytes of CUDA libraries.
ARG TORCH_SOURCE="--index-url https://download.pytorch.org/whl/cpu"
ARG EXTRAS=train
RUN pip install --constraint constraints.txt ${TORCH_SOURCE} torch \
    && pip install --constraint constraints.txt ".[${EXTRAS}]"

FROM source AS server-packages
RUN pip install --constraint constraints.txt ".[postgres]"

FROM base AS trainer
COPY --from=trainer-packages /opt/actline /opt/actline
USER 10001
VOLUME /data
CMD ["train", "--help"]

FROM base AS server
COPY --from=server-packages /opt/actline /opt/actline
ENV ACTLINE_HOST=0.0.0.0 ACTLINE_PORT=8000 ACTLINE_STORE=/data/store
USER 10001
VOLUME /data
EXPOSE 8000
# Alive, not ready: a server with no policy yet must still take its first push.
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["python3", "-c", \
    "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['ACTLINE_PORT'])); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
CMD ["serve"]
