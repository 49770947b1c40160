ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY kubefed_py kubefed_py
# As constraints, the lock pins what the program needs and leaves out the development tools.
RUN python -m venv /opt/kubefed \
    && /opt/kubefed/bin/pip install --no-cache-dir --constraint requirements.lock .
# The sandbox's own code fetches kustomize and Helm, so the image has the versions that the tests run.
RUN /opt/kubefed/bin/python -c 'import asyncio, shutil; from kubefed_py.sandbox import binaries; \
shutil.copy(asyncio.run(binaries.kustomize(print)), "/opt/kubefed/bin"); \
shutil.copy(asyncio.run(binaries.helm(print)), "/opt/kubefed/bin")'

FROM ${BASE}
# Delivery fetches with git. ssh refuses to run as a user that has no name.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp kubefed
COPY --from=build /opt/kubefed /opt/kubefed
# The root file system is read-only, and exec plugins keep caches under HOME.
ENV PATH=/opt/kubefed/bin:$PATH HOME=/tmp
USER 65532:65532
EXPOSE 8080 9090
CMD ["kubefed-controller"]
