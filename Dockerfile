# Two images, which docs/operations.md describes:
#   docker build --target leader --tag fednews .
#   docker build --target helper --tag fednews-helper .

FROM python:3.12-slim AS base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home fednews \
    && install --directory --owner fednews --mode 700 /data
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /data
ENTRYPOINT ["fednews"]


FROM base AS helper
RUN --mount=target=/source pip install /source/client
USER 10001
VOLUME /data
# This address needs a certificate or FEDNEWS_HELPER_BEHIND_PROXY, which the operator chooses.
ENV FEDNEWS_HELPER_STATE=/data/helper FEDNEWS_HELPER_LISTEN=0.0.0.0:8490
EXPOSE 8490
# A certificate does not name 127.0.0.1, so the second try does not check it.
HEALTHCHECK CMD curl -fs http://127.0.0.1:8490/health || curl -fsk https://127.0.0.1:8490/health
CMD ["helper"]


FROM base AS leader
# The CPU's build first, or pip would take the one with gigabytes of CUDA.
RUN --mount=source=constraints.txt,target=/constraints.txt \
    pip install --constraint /constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=target=/source pip install --constraint /source/constraints.txt /source
USER 10001
VOLUME /data
# These addresses need a certificate or FEDNEWS_BEHIND_PROXY, which the operator chooses.
ENV FEDNEWS_STATE=/data/state FEDNEWS_LISTEN=0.0.0.0:8470 FEDNEWS_HTTP=0.0.0.0:8480
ENV FEDNEWS_CACHE=/data/cache HF_HOME=/data/huggingface
EXPOSE 8470 8480
# The first start downloads an encoder, and encodes the catalogue.
HEALTHCHECK --start-period=15m \
    CMD curl -fs http://127.0.0.1:8480/health || curl -fsk https://127.0.0.1:8480/health
CMD ["serve"]
