# Any Debian with Python 3.11 or later and its venv module will do.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY kubefed_py kubefed_py
RUN python -m venv /opt/kubefed
ENV PATH=/opt/kubefed/bin:$PATH
# As constraints, the lock pins what the program needs and leaves out the development tools.
RUN pip install --no-cache-dir --constraint requirements.lock .
# The sandbox's own code fetches kustomize and Helm, so the image has the versions that the tests run.
RUN python -c 'import asyncio, shutil; from kubefed_py.sandbox import binaries; \
shutil.copy(asyncio.run(binaries.kustomize(print)), "/opt/kubefed/bin"); \
shutil.copy(asyncio.run(binaries.helm(print)), "/opt/kubefed/bin")'
# Only the sandbox needs the first two.
RUN pip uninstall --yes psutil py-rattler pip

FROM ${BASE}
# Delivery fetches with git. ssh refuses to run as a user that has no name.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp kubefed
COPY --from=build /opt/kubefed /opt/kubefed
ENV PATH=/opt/kubefed/bin:$PATH
# Charts that were built on KubeFed call this path. Running the controller once compiles the parts of
# Python's library that it uses, which the base leaves undone and a read-only pod cannot keep.
RUN mkdir /hyperfed \
    && ln -s /opt/kubefed/bin/kubefedctl /hyperfed/kubefedctl \
    && kubefed-controller --version
# The root file system is read-only, and exec plugins keep caches under HOME.
ENV HOME=/tmp
USER 65532:65532
EXPOSE 8080 9090
# When git is stopped, its children pass to the first process, which must reap them.
ENTRYPOINT ["tini", "--"]
CMD ["kubefed-controller"]
